"""The two things that the coordinator drives. It never asks which kind of either it has."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from fedrig_core.data.partition import Indices
from fedrig_core.devices.task import Payload, Report, Task
from fedrig_core.learning.evaluation import Scores
from fedrig_core.learning.weights import Weights


class Fleet(Protocol):
    """Devices, and the clock that they run on."""

    missing_workers: int  # devices that `online` last left out because the testbed had lost them

    def start_at(self, now_s: float) -> None:
        """Set the clock, while no task is in flight."""

    def advance(self, to_s: float) -> float:
        """Let device time pass until `to_s`, and return the time then, at which the clock stands."""

    def online(self) -> Indices: ...

    def dispatch(self, tasks: Sequence[Task]) -> None: ...

    def next_event(self, until_s: float | None) -> Report | None:
        """The next task to end, or None if none does by `until_s`."""

    def cancel(self, task_ids: Collection[str]) -> list[Report]:
        """Stop these tasks, and say how far each got."""

    def evaluate(self, model: Weights) -> Scores | None:
        """Costs no device time. None if the run trains nothing."""


@dataclass(frozen=True)
class Screening:
    rejections: dict[str, str] = field(default_factory=dict)  # causes, by task id
    state_was_reset: bool = False
    loss_rms: dict[str, float] = field(default_factory=dict)  # by task id, where selection goes by it


class Learner(Protocol):
    """The model, and the algorithm that moves it."""

    @property
    def model(self) -> Weights: ...

    def configure(self, round_number: int, cohort: Sequence[int]) -> tuple[Sequence[int], Payload]:
        """The devices that really get a task, perhaps none, and what each task moves."""

    def screen(self, arrivals: Sequence[Task]) -> Screening: ...

    def aggregate(self, accepted: Sequence[Task]) -> dict[str, float] | None:
        """Commit the model and the devices' state, and return diagnostics. None if it declines."""
