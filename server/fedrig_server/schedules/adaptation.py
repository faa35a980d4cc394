"""Fits a round to recent history (Abdelmoniem et al., section 4.3; the formulas are fedrig's).

Both rules listen to the event log, and use only what a server sees: its own orders, who checked in, and
how long the tasks that arrived took.
"""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from fedrig_core.devices.planner import Planner
from fedrig_core.experiment.rules import RoundRules
from fedrig_core.record import events

AIM = 0.8  # of the deadline
NEWEST_WEIGHT = 0.3
WINDOWS, PERCENTILE = 20, 20


class WorkFitter:
    """Assigns each device the steps that its past tasks say it can finish."""

    def __init__(self, planner: Planner, masking_s: float = 0.0) -> None:
        """`masking_s` is the part of a task's training phase that fewer steps do not shorten."""
        self._planner, self._masking_s = planner, masking_s
        self._times_s: dict[int, tuple[float, float]] = {}  # of a step, and of both transfers
        self._assigned: dict[tuple[int, int], int] = {}  # of the unjudged tasks, by round and device
        self._missed: dict[int, int] = {}  # the assignment, of the devices that last missed theirs

    def assign(self, cohort: Sequence[int], deadline_s: float) -> list[int]:
        return [self._steps(device, deadline_s) for device in cohort]

    def _steps(self, device: int, deadline_s: float) -> int:
        steps: float = self._planner.full_steps(device)
        if device in self._times_s:
            step_s, transfers_s = self._times_s[device]
            fitting = (AIM * deadline_s - transfers_s - self._masking_s) / max(step_s, 1e-12)
            steps = min(steps, fitting - self._planner.head_steps(device) + 1e-9)
        if device in self._missed:
            steps = min(steps, self._missed[device] / 2)
        return max(1, math.floor(steps))

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.CohortSelected():
                tasks = ((event.round, device) for device in event.devices)
                self._assigned.update(zip(tasks, event.assigned_steps, strict=False))
            case events.TaskEnded():
                assigned = self._assigned.pop((event.origin_round, event.device), None)
                if event.stopped_in is None:
                    self._time(event)
                elif assigned and event.steps and event.outcome in ("late", "offline"):
                    self._missed[event.device] = assigned

    def _time(self, task: events.TaskEnded) -> None:
        training_s = max(0.0, task.measured.training_s - self._masking_s)
        step_s = training_s / (task.steps + self._planner.head_steps(task.device))
        transfers_s = task.measured.download_s + task.measured.upload_s
        old_step_s, old_transfers_s = self._times_s.get(task.device, (step_s, transfers_s))
        self._times_s[task.device] = (
            old_step_s + NEWEST_WEIGHT * (step_s - old_step_s),
            old_transfers_s + NEWEST_WEIGHT * (transfers_s - old_transfers_s),
        )
        self._missed.pop(task.device, None)


class AdaptedMinimum:
    """Lowers the minimum selection to what most recent windows have reached."""

    def __init__(self, rules: RoundRules) -> None:
        self._rules = rules
        self._check_ins: deque[int] = deque(maxlen=WINDOWS)

    @property
    def min_select(self) -> int:
        if not self._check_ins:
            return self._rules.min_select
        usual = math.floor(np.percentile(self._check_ins, PERCENTILE) + 1e-9)
        return min(max(usual, self._rules.least_min_select), self._rules.min_select)

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.CohortSelected):
            self._check_ins.append(event.online)
