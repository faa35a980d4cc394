"""Reading an experiment from a preset or a file, with overrides, and writing it back whole."""

import shutil
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tomli_w

from fedrig_core.errors import InputError, suggest
from fedrig_core.experiment.schema import Experiment
from fedrig_core.resources import shipped
from fedrig_core.userfiles import read_toml, validate

FILE_NAME = "experiment.toml"


def load_experiment(source: str, overrides: Sequence[str] = ()) -> Experiment:
    """`source` is a preset's name or a path. The files that the experiment names get absolute paths."""
    path, origin = _locate(source)
    values = read_toml(path)
    _anchor_paths(values, path.parent)
    flags = {}
    for override in overrides:
        flags[_apply(values, override)] = f"--set {override}"
    _anchor_paths(values, Path.cwd())

    def source_of(key: str) -> str:
        given = [flag for name, flag in flags.items() if key and f"{name}.".startswith(f"{key}.")]
        return given[-1] if given else origin

    return validate(Experiment, values, source_of)


def save_experiment(experiment: Experiment, folder: Path) -> dict[str, Any]:
    """Write and return every key, and copy the files named, so that `folder` alone can repeat the run."""
    values = experiment.model_dump(exclude_none=True)
    population = values["population"]

    def keep(source: str, name: str) -> str:
        (folder / "inputs").mkdir(exist_ok=True)
        shutil.copyfile(source, folder / "inputs" / name)
        return f"inputs/{name}"

    if experiment.population.follows_trace and population["trace"] not in shipped("traces"):
        population["trace"] = keep(population["trace"], f"trace{Path(population['trace']).suffix}")
    population["profiles"] = [
        keep(source, f"profiles-{number}.toml") for number, source in enumerate(population["profiles"], 1)
    ]
    (folder / FILE_NAME).write_text(tomli_w.dumps(values), encoding="utf-8")
    return values


def _locate(source: str) -> tuple[Path, str]:
    presets = shipped("experiments")
    if source in presets:
        return presets[source], f"preset {source}"
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"'{source}' is neither a file nor a preset. {suggest(source, presets)}")
    return path.resolve(), source


def _apply(values: dict[str, Any], override: str) -> str:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not equals or not key:
        raise InputError(f"--set {override}: write it as KEY=VALUE, such as round.deadline_s=30.")
    *sections, name = key.split(".")
    for section in sections:
        values = values.setdefault(section, {})
        if not isinstance(values, dict):
            raise InputError(f"--set {override}: '{section}' is a value, and has no keys below it.")
    if text == "none":  # TOML has no null
        values[name] = None
        return key
    try:
        values[name] = tomllib.loads(f"value = {text}")["value"]
    except (tomllib.TOMLDecodeError, RecursionError):
        values[name] = text  # shells strip the quotes that TOML wants around a word
    return key


def _anchor_paths(values: dict[str, Any], folder: Path) -> None:
    population = values.get("population")
    if not isinstance(population, dict):
        return

    def anchored(name: Any) -> Any:
        # A file written on Windows is read on Linux, inside the container.
        return str(folder / Path(name.replace("\\", "/")).expanduser()) if isinstance(name, str) else name

    trace = population.get("trace")
    if isinstance(trace, str) and Path(trace).suffix:
        population["trace"] = anchored(trace)
    if profiles := population.get("profiles"):
        population["profiles"] = [
            anchored(name) for name in (profiles if isinstance(profiles, list) else [profiles])
        ]
