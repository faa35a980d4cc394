"""What a run's result depends on, so that a stored result never passes for another run's."""

import hashlib
import json
import tempfile
from pathlib import Path
from typing import Any

from fedrig.data import prepare
from fedrig_core.data.prepared import open_prepared
from fedrig_core.experiment.files import input_digests, save_experiment
from fedrig_core.experiment.resolve import resolve
from fedrig_core.experiment.schema import Experiment

_ID_DIGITS = 16


class Inputs:
    """Checks an experiment's names and files, and prepares its data, once for all that share them."""

    def __init__(self) -> None:
        self._digests: dict[str, str] = {}

    def digest(self, experiment: Experiment) -> str:
        """Of the user's files, and of the prepared data's sizes."""
        population = experiment.population
        shared = repr(
            (
                (experiment.task, experiment.model, experiment.algorithm.name, experiment.table),
                (population.follows_trace, population.trace, population.profiles),
                (experiment.data.devices, experiment.fleet.timing_only),
            )
        )
        if shared not in self._digests:
            self._digests[shared] = _sha256(_contents(resolve(experiment)))
        return self._digests[shared]


def run_id(experiment: Experiment, inputs_digest: str, on: str) -> str:
    """Keys at their defaults are left out, so that a release with more keys finds the same ids."""
    values = experiment.model_dump(exclude_defaults=True, exclude={"fleet": {"cores"}})
    values["data"] = experiment.data.model_dump(exclude_unset=True)  # some defaults depend on the task
    return _sha256([_without_folders(values), inputs_digest, on])


def refused_id(values: dict[str, Any]) -> str:
    return _sha256(values)


def _contents(experiment: Experiment) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        save_experiment(experiment, Path(scratch))
        contents: dict[str, Any] = {**input_digests(Path(scratch))}
    if not experiment.has_own_task and not experiment.fleet.timing_only:
        data = open_prepared(prepare(experiment.task, experiment.data.devices))
        contents["prepared data"] = [len(data.owner_names), len(data.train.y), len(data.test.y)]
    return contents


def _without_folders(value: Any) -> Any:
    """A file is known by its name and its content, so a study can move. Empty sections say nothing."""
    if isinstance(value, dict):
        kept = {key: _without_folders(each) for key, each in value.items()}
        return {key: each for key, each in kept.items() if each != {}}
    if isinstance(value, list):
        return [_without_folders(each) for each in value]
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else value


def _sha256(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:_ID_DIGITS]
