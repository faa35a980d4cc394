"""Runs the live fleet for tasks that start one by one, while others run."""

import concurrent.futures
import time
from collections.abc import Collection, Sequence
from concurrent.futures import FIRST_COMPLETED, Future
from dataclasses import dataclass

from fedrig_core.devices.task import Report, Task
from fedrig_server.federation import Federation
from fedrig_server.fleets.attempts import Attempts
from fedrig_server.fleets.emulation import Emulation
from fedrig_server.fleets.live import LiveFleet
from fedrig_server.fleets.queue_fleet import QueueFleet
from fedrig_server.network.turn_result import TurnResult

_LOOK_EVERY_S = 0.5
_SETTLING_S = 0.005


@dataclass
class _Stopwatch:
    """Times one task. The network's thread sets it."""

    started_wall_s: float | None = None
    is_over: bool = False

    async def start(self) -> float:
        self.started_wall_s = time.perf_counter()
        return self.started_wall_s

    def stop(self) -> None:
        self.is_over = True

    def wall_s_until(self, elapsed_wall_s: float) -> float:
        """Zero once the task is known to have lasted that long."""
        if self.started_wall_s is None or self.is_over:
            return _SETTLING_S
        return max(0.0, self.started_wall_s + elapsed_wall_s - time.perf_counter())


class OverlappingFleet(LiveFleet):
    """Times each task from its own start, since the clock cannot stop for everyone.

    As in a pool, its report is due at its start plus its duration, and is released once no running task can
    come before it. So preparing tasks, aggregating and evaluating still cost no device time.
    """

    def __init__(
        self, federation: Federation, emulation: Emulation, speed: float, attempts: Attempts
    ) -> None:
        super().__init__(federation, emulation, speed, attempts)
        self._stopwatches: dict[str, _Stopwatch] = {}
        self._reports = QueueFleet(federation)

    def advance(self, to_s: float) -> float:
        super().advance(to_s)
        self._clock.stop_at(to_s)
        return to_s

    def dispatch(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            watch = self._stopwatches[task.id] = _Stopwatch()
            future = self._emulation.submit(task, self._speed, gate=watch.start, when_over=watch.stop)
            self._running[future] = task

    def next_event(self, until_s: float | None) -> Report | None:
        now_s = self._clock.now_s()
        self._clock.start(self._speed)
        while True:
            self._collect([future for future in self._running if future.done()])
            next_s = self._reports.next_event_s(until_s)
            if not (wall_s := min(self._wall_s_until(next_s), _LOOK_EVERY_S)):
                break
            if self._running:
                concurrent.futures.wait(self._running, wall_s, FIRST_COMPLETED)
            else:
                time.sleep(wall_s)
        self._clock.stop_at(max(now_s, next_s))
        return self._reports.next_event(until_s)

    def cancel(self, task_ids: Collection[str]) -> list[Report]:
        futures = [future for future, task in self._running.items() if task.id in task_ids]
        for future in futures:
            self._grid.stop(self._running[future].id)
        self._collect(futures)
        return self._reports.cancel(task_ids)

    def _wall_s_until(self, device_s: float) -> float:
        waits_s = [
            self._stopwatches[task.id].wall_s_until((device_s - task.start_s) / self._speed)
            for task in self._running.values()
            if task.start_s < device_s
        ]
        return max([self._clock.wall_s_until(device_s), *waits_s])

    def _collect(self, futures: Sequence[Future[TurnResult]]) -> None:
        for report in map(self._report, futures):
            del self._stopwatches[report.task.id]
            self._reports.enqueue(report)
