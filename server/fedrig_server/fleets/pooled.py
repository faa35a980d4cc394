"""Runs the selected devices' tasks in turn on a few workers, and skips idle device time."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future
from dataclasses import replace

from fedrig_core.devices.task import Ending, Report, Task
from fedrig_core.errors import FedrigError
from fedrig_core.record.events import Notice
from fedrig_server.federation import Federation
from fedrig_server.fleets.attempts import Attempts
from fedrig_server.fleets.emulation import Emulation
from fedrig_server.fleets.queue_fleet import QueueFleet
from fedrig_server.network.turn_result import TurnResult
from fedrig_server.waiting import wait_for_futures

# On the wall. The rest is credited, or one sleeping phone would hold a worker for hours.
LONGEST_OUTAGE_S = 0.2
MOST_LOST_WORKERS = 5  # by one task
# How much sooner than intended a limit may let a task go: a share, and wall time for TBF's burst and timers.
_EARLY_SHARE, _EARLY_WALL_S = 0.05, 0.005


def turn_wall_s(task: Task, speed: float) -> float:
    online_s = min(task.intended.total_s, task.online_budget_s) / speed
    return task.outages.on_the_wall(speed, LONGEST_OUTAGE_S).finish_s(0.0, online_s)


class PooledFleet(QueueFleet):
    """Times each task on any free worker, and releases the reports in the order of their device times.

    The limits hold a task back, so it has an earliest end that is known before it runs. Device time may
    pass up to there without waiting for the task. That lets later tasks start, and keeps the workers busy.
    """

    def __init__(
        self,
        federation: Federation,
        emulation: Emulation,
        first_speed_of: Callable[[Task], float],
        attempts: Attempts,
    ) -> None:
        super().__init__(federation)
        self._emulation = emulation
        self._first_speed_of, self._attempts = first_speed_of, attempts
        self._speed_shares: dict[str, float] = {}  # of the unfinished tasks, by id
        self._lost_workers: Counter[str] = Counter()
        self._running: dict[Future[TurnResult], Task] = {}  # or waiting for a worker
        self._earliest_ends_s: dict[str, float] = {}  # of those tasks, by id
        self._released_s = 0.0  # the caller has been told of every task that ends before this
        self._trusts_limits = True

    def dispatch(self, tasks: Sequence[Task]) -> None:
        """Tasks that are dispatched together share a priority: the first time at which one may be needed."""
        self._speed_shares |= {task.id: self._attempts.speed_share for task in tasks}
        ends_s = {task.id: self._earliest_end_s(task) for task in tasks}
        self._earliest_ends_s |= ends_s
        priority = min(ends_s.values(), default=0.0)
        # Longest first, so that no long turn is left to run alone at the end.
        for task in sorted(tasks, key=lambda task: -turn_wall_s(task, self._speed_of(task))):
            self._submit(task, priority)

    def first_end_s(self, until_s: float | None) -> float:
        while self._running:
            self._collect(wait_for_futures(self._running))
        return self.next_event_s(until_s)

    def next_event(self, until_s: float | None) -> Report | None:
        """A report is released only when no unfinished task could come before it."""
        while True:
            next_s = self.next_event_s(until_s)
            if not self._running or min(self._earliest_ends_s.values()) > next_s:
                break
            self._collect(wait_for_futures(self._running, return_when=FIRST_COMPLETED))
        if next_s < math.inf:
            self._released_s = max(self._released_s, next_s)
        return super().next_event(until_s)

    def cancel(self, task_ids: Collection[str]) -> list[Report]:
        """Each task first runs up to the present device time, so that its progress by then is measured."""
        now_s = max(self._now_s, self._released_s)
        while cancelled := {future: task for future, task in self._running.items() if task.id in task_ids}:
            for task in cancelled.values():
                online_s = task.outages.online_s(now_s - task.start_s)
                self._emulation.grid.stop_after(task.id, online_s / self._speed_of(task))
            self._collect(wait_for_futures(cancelled), are_judged=False)
        return super().cancel(task_ids)

    def _speed_of(self, task: Task) -> float:
        return self._first_speed_of(task) * self._speed_shares[task.id]

    def _earliest_end_s(self, task: Task) -> float:
        """The upload does not count, since a device whose training fails sends only an error."""
        speed = self._speed_of(task)
        limits = self._emulation.limits(task, speed, LONGEST_OUTAGE_S)
        if limits.slowdown or not self._trusts_limits:  # a Flower app's bytes and times are only forecasts
            return task.start_s
        # Real packets may beat the TCP model, and a trace's steps are merged on their way to tc.
        held_s = task.intended.download_s if task.route is None else 0.0
        if limits.memory_bytes is None:  # or it could run out of memory at its first step
            held_s += task.intended.training_s + task.link.setup_s
        held_s = max(0.0, held_s * (1 - _EARLY_SHARE) - _EARLY_WALL_S * speed)
        return task.start_s + min(task.outages.finish_s(0.0, held_s), task.stop_s)

    def _submit(self, task: Task, priority: float) -> None:
        future = self._emulation.submit(task, self._speed_of(task), LONGEST_OUTAGE_S, priority=priority)
        self._running[future] = task

    def _collect(self, futures: Iterable[Future[TurnResult]], are_judged: bool = True) -> None:
        for future in futures:
            task, result = self._running.pop(future), future.result()
            if result.ending is Ending.WORKER_LOST:
                self._count_lost_worker(task)
            else:
                report = self._emulation.report(task, self._speed_of(task), result)
                if not (are_judged and self._set_aside_if_spoilt(report)):
                    self._receive(report)
                    continue
            # The fault is the testbed's, so the device gets another turn.
            self._submit(replace(task, attempt=task.attempt + 1), self._earliest_ends_s[task.id])

    def _count_lost_worker(self, task: Task) -> None:
        self._lost_workers[task.id] += 1
        if self._lost_workers[task.id] == MOST_LOST_WORKERS:
            raise FedrigError(
                f"Device {task.job.device}'s task has crashed {MOST_LOST_WORKERS} workers. They may be "
                "running out of memory."
            )

    def _set_aside_if_spoilt(self, report: Report) -> bool:
        share = self._speed_shares[report.task.id]
        is_set_aside = self._attempts.set_task_aside_if_spoilt(report, share)
        if is_set_aside and not report.clock_jumped:
            self._speed_shares[report.task.id] = min(share / 2, self._attempts.speed_share)
        return is_set_aside

    def _receive(self, report: Report) -> None:
        task, end_s = report.task, report.task.start_s + report.elapsed_s
        del self._speed_shares[task.id]
        if end_s < min(self._earliest_ends_s.pop(task.id), self._released_s):
            text = (
                f"Device {task.job.device}'s task ended at {end_s:.2f} s, sooner than its limits should "
                f"allow, and the server hears of it only at {self._released_s:.2f} s. From here on the pool "
                "waits for every task before it lets time pass, which is slower."
            )
            self._emulation.log.record(Notice(level="warning", text=text))
            self._trusts_limits = False
            self._earliest_ends_s = {each.id: each.start_s for each in self._running.values()}
        self.enqueue(report)
