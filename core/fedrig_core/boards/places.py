"""Decides which device of an experiment each real board is.

A board is the device of its own name, and otherwise the first that is free. Where the user's own data names
its devices, a board that it does not name is a newcomer: one more device, of which the server has no samples.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from fedrig_core.data.federated import FederatedData, Split
from fedrig_core.data.prepared import data_root, open_prepared
from fedrig_core.errors import ExperimentError
from fedrig_core.experiment.schema import Experiment
from fedrig_core.tasks.base import LearningTask


def newcomers(experiment: Experiment, task: LearningTask) -> list[str]:
    if not (experiment.fleet.boards and experiment.has_own_task and experiment.data.partition == "natural"):
        return []
    owners = open_prepared(data_root() / task.folder_name(0)).owner_names
    added = [name for name in experiment.fleet.boards if name not in owners]
    by_any_case = {owner.casefold(): owner for owner in owners}
    for name in added:
        if twin := by_any_case.get(name.casefold()):  # whose samples would then count twice
            raise ExperimentError(f"fleet.boards names '{name}', and the data '{twin}'. Spell both alike.")
    return added


def load_data(experiment: Experiment, task: LearningTask, root: Path) -> FederatedData:
    """Loads the task's data, and appends an empty shard for each newcomer."""
    if not (added := newcomers(experiment, task)):
        return task.load_data(experiment, root)
    known = experiment.data.model_copy(update={"devices": experiment.data.devices - len(added)})
    data = task.load_data(experiment.model_copy(update={"data": known}), root)
    train, test = (
        replace(split, offsets=np.pad(split.offsets, (0, len(added)), "edge"))
        for split in (data.train, data.test)
    )
    return FederatedData(train, test, (*data.device_names, *added))


def board_devices(experiment: Experiment, names: tuple[str, ...]) -> dict[str, int]:
    """Returns each board's device number. `names` are the devices' names, if they have any."""
    boards = experiment.fleet.boards
    places = {name: names.index(name) for name in boards if name in names}
    if names and experiment.has_own_task and (beyond := [name for name in boards if name not in places]):
        raise ExperimentError(
            f"fleet.boards names '{beyond[0]}', which is not among the first {len(names)} devices of the "
            "data. Raise data.devices."
        )
    free = (device for device in range(experiment.data.devices) if device not in places.values())
    return {name: places[name] if name in places else next(free) for name in boards}


def without(split: Split, devices: list[int]) -> Split:
    """Returns a copy of the split in which these devices hold nothing."""
    is_kept = ~np.isin(np.arange(len(split.counts)), devices)
    places = np.flatnonzero(np.repeat(is_kept, split.counts))
    offsets = np.concatenate([[0], np.cumsum(split.counts * is_kept)])
    return replace(split, offsets=offsets, rows=split.rows_at(places))
