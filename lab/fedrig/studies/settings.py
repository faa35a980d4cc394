"""A study's changes to an experiment: dotted keys, and values that may be multiples of its own."""

import copy
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from fedrig_core.errors import InputError
from fedrig_core.experiment.files import anchor_paths, set_key
from fedrig_core.experiment.schema import Experiment
from fedrig_core.mistakes import with_known_case

Settings = dict[str, Any]


def dotted(written: Mapping[str, Any]) -> Settings:
    """A section keeps the keys that are not named. A table below it, such as the mix, is one value."""

    def pairs() -> Iterator[tuple[str, Any]]:
        for name, value in with_known_case(Experiment, dict(written)).items():
            if isinstance(value, dict) and "." not in name and not _is_multiple(value):
                yield from ((f"{name}.{key}", each) for key, each in value.items())
            else:
                yield name, value

    return dict(pairs())


def absolute(settings: Settings, base: Experiment, where: str) -> Settings:
    """With each `{ times = 2 }` worked out from `base`."""
    return {
        key: _multiplied(value, key, base, where) if _is_multiple(value) else value
        for key, value in settings.items()
    }


def changed(values: Mapping[str, Any], settings: Settings, folder: Path, where: str) -> dict[str, Any]:
    """A copy of an experiment's `values`. Paths in `settings` start at `folder`."""
    result = copy.deepcopy(dict(values))
    for key, value in settings.items():
        is_unset = isinstance(value, str) and value.lower() == "none"  # as in --set
        set_key(result, key, None if is_unset else copy.deepcopy(value), where)
    anchor_paths(result, folder)
    return result


def label(value: Any) -> str:
    match value:
        case bool():
            return str(value).lower()
        case float():
            return f"{value:.12g}"
        case dict():
            return ", ".join(f"{name} {label(each)}" for name, each in value.items())
        case list():
            return ", ".join(map(label, value))
    return str(value)


def _is_multiple(value: Any) -> bool:
    return isinstance(value, dict) and "times" in value and value.keys() <= {"times", "of"}


def _multiplied(multiple: Mapping[str, Any], key: str, base: Experiment, where: str) -> float:
    source, times = str(multiple.get("of", key)), multiple["times"]
    value: Any = base.model_dump()
    value["round"]["select"] = base.select
    for name in source.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    if type(times) not in (int, float) or not math.isfinite(times):
        raise InputError(f"{where}: {key}: times should be a number.")
    if type(value) not in (int, float):
        raise InputError(f"{where}: {key} is a multiple of {source}, which is no number in the experiment.")
    return math.floor(value * times + 0.5) if isinstance(value, int) else float(f"{value * times:.12g}")
