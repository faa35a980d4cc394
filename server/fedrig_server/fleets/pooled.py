"""The pooled fleet: selected devices take turns on a few workers, and idle time is skipped."""

import math
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import FIRST_COMPLETED, Future
from dataclasses import replace

from fedrig_core.devices.task import Ending, Report, Task
from fedrig_core.errors import FedrigError
from fedrig_server.federation import Federation
from fedrig_server.fleets.emulation import Emulation
from fedrig_server.fleets.queue_fleet import QueueFleet
from fedrig_server.network.turn import TurnResult
from fedrig_server.waiting import wait_for_futures

LONGEST_OUTAGE_S = (
    0.2  # on the wall; the rest is credited, or one sleeping phone would hold a worker for hours
)
MAX_ATTEMPTS = 5


def turn_wall_s(task: Task, speed: float) -> float:
    online_s = min(task.intended.total_s, task.online_budget_s) / speed
    return task.outages.on_the_wall(speed, LONGEST_OUTAGE_S).finish_s(0.0, online_s)


class PooledFleet(QueueFleet):
    def __init__(
        self, federation: Federation, emulation: Emulation, speed_of: Callable[[Task], float]
    ) -> None:
        super().__init__(federation)
        self._emulation = emulation
        self._speed_of = speed_of
        self._running: dict[Future[TurnResult], Task] = {}

    def dispatch(self, tasks: Sequence[Task]) -> None:
        # Longest first, so that no long turn is left to run alone at the end.
        for task in sorted(tasks, key=lambda task: -turn_wall_s(task, self._speed_of(task))):
            self._submit(task)

    def next_event(self, until_s: float | None) -> Report | None:
        """A report is released only when no unfinished task could come before it."""
        while self._running:
            earliest_s = min(task.start_s for task in self._running.values())
            next_s = self._queue[0][0] if self._queue else math.inf
            if earliest_s > min(next_s, math.inf if until_s is None else until_s):
                break
            self._collect()
        return super().next_event(until_s)

    def cancel(self, task_ids: Collection[str]) -> list[Report]:
        while any(task.id in task_ids for task in self._running.values()):
            self._collect()
        return super().cancel(task_ids)

    def _submit(self, task: Task) -> None:
        self._running[self._emulation.submit(task, self._speed_of(task), LONGEST_OUTAGE_S)] = task

    def _collect(self) -> None:
        for future in wait_for_futures(self._running, return_when=FIRST_COMPLETED):
            task, result = self._running.pop(future), future.result()
            if result.ending is not Ending.WORKER_LOST:
                self._enqueue(self._emulation.report(task, self._speed_of(task), result))
            elif task.attempt < MAX_ATTEMPTS:  # the fault is the testbed's, so the device gets another turn
                self._submit(replace(task, attempt=task.attempt + 1))
            else:
                raise FedrigError(
                    f"Device {task.job.device}'s task has taken down {MAX_ATTEMPTS} workers. "
                    "They may be running out of memory."
                )
