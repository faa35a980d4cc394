"""Defines the tasks that recognise a person's activity from a wearable's motion. Each person is a device.

A sample is a window of readings, with a column for each axis. Every window is stored twice: once in the
split that tests each device on its own later windows, and once in `WHOLE`, for tests on unseen people.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from torch import nn

from fedrig_core.data.federated import FederatedData, federate
from fedrig_core.data.partition import Indices
from fedrig_core.data.prepared import Prepared, Samples, arrays_sha256, open_prepared, open_samples
from fedrig_core.errors import ExperimentError
from fedrig_core.experiment.schema import Experiment
from fedrig_core.tasks.base import LearningTask
from fedrig_core.tasks.benchmark import counts_from_owners, too_few_owners
from fedrig_core.tasks.har_models import Cnn, Mlp

WHOLE = "whole"
TEST_SHARE = 0.2
# By WISDM's letters, which leave out N.
WISDM_ACTIVITIES = {
    "A": "walking", "B": "jogging", "C": "stairs", "D": "sitting", "E": "standing", "F": "typing",
    "G": "brushing teeth", "H": "eating soup", "I": "eating chips", "J": "eating pasta", "K": "drinking",
    "L": "eating a sandwich", "M": "kicking", "O": "catching", "P": "dribbling", "Q": "writing",
    "R": "clapping", "S": "folding clothes",
}  # fmt: skip
TUG_ACTIVITIES = ("seated", "standing up", "walking", "turning", "sitting down")


@dataclass(frozen=True, kw_only=True)
class ActivityTask(LearningTask):
    """Describes a task whose owners are people, of whom `data.test_people` may be kept for testing."""

    people: int  # in the published data
    has_owners: bool = True

    def load_data(self, experiment: Experiment, data_root: Path) -> FederatedData:
        devices, test_people = experiment.data.devices, experiment.data.test_people
        prepared = open_prepared(folder := data_root / self.folder_name(devices))
        if test_people >= (people := len(prepared.owner_names)):
            raise ExperimentError(
                f"data.test_people = {test_people} leaves nobody to train: the data in {folder} has only "
                f"{people} people. Lower it, or set it to 0 to test each device on its own windows."
            )
        if devices > people - test_people:
            noun = f"people besides the {test_people} of data.test_people" if test_people else "people"
            raise too_few_owners(experiment, folder, people - test_people, noun)
        if test_people:
            whole = open_samples(folder, WHOLE)
            prepared = Prepared(whole, _last_people(whole, test_people, devices), prepared.owner_names)
        return federate(prepared, experiment.data, experiment.seed, self.to_inputs)

    def data_sha256(self, devices: int, data_root: Path) -> str:
        data = open_prepared(data_root / self.folder_name(devices))
        return arrays_sha256(*vars(data.train).values(), *vars(data.test).values())

    def describe_data(self, folder: Path) -> list[str]:
        people, labels = len(open_prepared(folder).owner_names), open_samples(folder, WHOLE).y
        return [
            f"The data has {len(labels):,} windows, from {people} of the {self.people} people and "
            f"{len(np.unique(labels))} of the {len(self.label_names)} activities."
        ]

    def data_notes(self, experiment: Experiment, data_root: Path) -> list[str]:
        notes = super().data_notes(experiment, data_root)
        if not (test_people := experiment.data.test_people):
            return [*notes, "Scores are of the later windows of the people who train, not of unseen people."]
        names = open_prepared(data_root / self.folder_name(experiment.data.devices)).owner_names
        return [*notes, f"Scores are of people who never train: {', '.join(names[-test_people:])}."]


def _last_people(whole: Samples, people: int, devices: int) -> Samples:
    """Returns the last people's windows, one person to a device if there are enough devices.

    A person's windows stay together, so that the mean over devices and Jain's index are over people.
    """
    assert whole.offsets is not None
    offsets = whole.offsets[-people - 1 :]
    first_people = np.arange(devices + 1) * max(people, devices) // devices
    start = offsets[0]
    return Samples(whole.x[start:], whole.y[start:], offsets[np.minimum(first_people, people)] - start)


def _activity_task(
    name: str,
    activities: Sequence[str],
    shape: tuple[int, int],
    models: Mapping[str, Callable[[int, int], nn.Module]],
    people: int,
    windows_each: int,
) -> ActivityTask:
    def train_counts(experiment: Experiment) -> Indices:
        share = 1 if experiment.data.test_people else 1 - TEST_SHARE
        return counts_from_owners(np.full(experiment.data.devices, round(windows_each * share)), experiment)

    return ActivityTask(
        name=name,
        models={key: partial(model, shape[1], len(activities)) for key, model in models.items()},
        sample_shape=shape,
        to_inputs=lambda readings: readings,
        folder_name=lambda devices: name,
        train_counts=train_counts,
        label_names=tuple(activities),
        people=people,
    )


# WISDM 2019 (Weiss) has three minutes of each activity at 20 Hz, which are 36 windows.
HAR = _activity_task(
    "har", [*WISDM_ACTIVITIES.values()], (100, 3), {"mlp": Mlp, "cnn": Cnn}, people=51, windows_each=18 * 36
)
# Matey-Sanz et al. (2023) recorded 223 Timed Up and Go tests at 100 Hz, of about 23.5 windows each.
HAR_TUG_WATCH, HAR_TUG_PHONE = (
    _activity_task(name, TUG_ACTIVITIES, (50, 6), {"cnn": Cnn, "mlp": Mlp}, people=23, windows_each=228)
    for name in ("har_tug_watch", "har_tug_phone")
)
