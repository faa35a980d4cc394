"""Keeps device time with an event queue, for the fleets that skip idle time."""

import heapq
import math
from collections.abc import Collection, Sequence

from fedrig_core.data.partition import Indices
from fedrig_core.devices.task import Report, Task
from fedrig_server.federation import Federation


class QueueFleet:
    """Releases reports in the order of their ends in device time, and moves the clock to each.

    It runs no task itself: another class enqueues the reports. A task ends at its start plus its duration,
    however long it took to learn that duration.
    """

    def __init__(self, federation: Federation) -> None:
        self._federation = federation
        self.missing_workers = 0
        self._now_s = 0.0
        self._queue: list[tuple[float, str, Report]] = []

    def start_at(self, now_s: float) -> None:
        self._now_s = now_s

    def advance(self, to_s: float) -> float:
        self._now_s = to_s
        return to_s

    def online(self) -> Indices:
        return self._federation.population.online(self._now_s)

    def next_event_s(self, until_s: float | None) -> float:
        """Returns the first enqueued end, or `until_s` if that is sooner. With neither, it is infinity."""
        return min(self._queue[0][0] if self._queue else math.inf, math.inf if until_s is None else until_s)

    def first_end_s(self, until_s: float | None) -> float:
        """Returns `next_event_s` once the ends of all dispatched tasks are known."""
        return self.next_event_s(until_s)

    def dispatch(self, tasks: Sequence[Task]) -> None:
        raise NotImplementedError

    def next_event(self, until_s: float | None) -> Report | None:
        if not self._queue or (until_s is not None and self._queue[0][0] > until_s):
            return None
        self._now_s, _, report = heapq.heappop(self._queue)
        return report

    def cancel(self, task_ids: Collection[str]) -> list[Report]:
        cancelled = [report for _, task_id, report in self._queue if task_id in task_ids]
        self._queue = sorted(entry for entry in self._queue if entry[1] not in task_ids)
        return cancelled

    def set_aside_if_spoilt(self, cohort: Sequence[Report]) -> bool:
        return False

    def enqueue(self, report: Report) -> None:
        heapq.heappush(self._queue, (report.task.start_s + report.elapsed_s, report.task.id, report))
