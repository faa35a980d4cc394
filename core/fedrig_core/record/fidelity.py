"""Whether a networked run took the times it was meant to take."""

from array import array
from typing import Any

import numpy as np

from fedrig_core.record.events import PHASES, TaskEnded

MAX_ERROR_P50, MAX_ERROR_P95 = 0.03, 0.10
MIN_PHASE_WALL_S = 1.0
_LOST_ERROR = 1.0  # for a task that was meant to arrive, and did not


def expected_phases_s(task: TaskEnded) -> list[float]:
    """What the phases should have measured, as far as the task got."""
    reached = PHASES.index(task.stopped_in) + 1 if task.stopped_in else len(PHASES)
    expected, measured = list(task.intended.in_order[:reached]), task.measured.in_order
    if not task.transfers_are_modelled:
        expected[::2] = measured[:reached:2]
    if task.stopped_in:
        expected[-1] = min(expected[-1], measured[reached - 1])  # an unfinished phase can only overrun
    return expected


def task_error(task: TaskEnded) -> float:
    """Relative, over online time, so that a long outage cannot hide an error."""
    wrongly_lost = task.stopped_in and task.meant_to_arrive and task.transfers_are_modelled
    if wrongly_lost or task.cause == "worker_lost":
        return _LOST_ERROR
    expected_s = sum(expected_phases_s(task))
    return abs(task.measured.total_s / expected_s - 1) if expected_s > 0 else 0.0


class Fidelity:
    def __init__(self) -> None:
        self._errors = {kind: array("d") for kind in ("task", "compute", "transfer")}
        self._delivered_speeds = array("d")
        self._slowed_wall_s = self._throttled_wall_s = self._paced_wall_s = 0.0

    def add(self, task: TaskEnded) -> None:
        if task.speed is None:
            return
        error = task_error(task)
        self._errors["task"].append(error)
        self._delivered_speeds.append(task.speed / (1 + error))
        phases = zip(
            PHASES, expected_phases_s(task), task.intended.in_order, task.measured.in_order, strict=False
        )
        for phase, expected_s, intended_s, measured_s in phases:
            is_modelled = phase == "training" or task.transfers_are_modelled
            # A phase that was stopped before its time says nothing about its error.
            if is_modelled and expected_s == intended_s and intended_s / task.speed >= MIN_PHASE_WALL_S:
                kind = "compute" if phase == "training" else "transfer"
                self._errors[kind].append(abs(measured_s / intended_s - 1))
        if task.cpu is not None:
            slowed_s = max(0.0, task.measured.training_s / task.speed - task.cpu.used_wall_s)
            paced_s = min(task.cpu.paced_wall_s, slowed_s)
            self._slowed_wall_s += slowed_s
            self._paced_wall_s += paced_s
            # The kernel adds up throttled time over CPUs, so it can exceed the time that passed.
            self._throttled_wall_s += min(task.cpu.throttled_wall_s, slowed_s - paced_s)

    @property
    def tasks_checked(self) -> int:
        return len(self._errors["task"])

    @property
    def trustworthy(self) -> bool | None:
        if not self.tasks_checked:
            return None
        p50, p95 = np.percentile(self._errors["task"], [50, 95])
        return bool(p50 <= MAX_ERROR_P50 and p95 <= MAX_ERROR_P95)

    def suggested_speed(self, sustainable_speed: float | None) -> float:
        """Half of what the worse tasks really got, and no more than the host was thought good for."""
        speed = float(np.percentile(self._delivered_speeds, 5)) / 2
        return float(f"{min(speed, sustainable_speed or speed):.2g}")

    def figures(self, sustainable_speed: float | None) -> dict[str, Any]:
        figures: dict[str, Any] = {"trustworthy": self.trustworthy, "tasks_checked": self.tasks_checked}
        for kind, errors in self._errors.items():
            for percentile in (50, 95):
                value = float(np.percentile(errors, percentile)) if errors else None
                figures[f"{kind}_error_p{percentile}"] = value
        for name, wall_s in (("cgroup", self._throttled_wall_s), ("pacing", self._paced_wall_s)):
            figures[f"{name}_share"] = wall_s / self._slowed_wall_s if self._slowed_wall_s else None
        is_refuted = self.trustworthy is False
        figures["suggested_speed"] = self.suggested_speed(sustainable_speed) if is_refuted else None
        return figures
