"""Describes how the bytes of one transfer arrive over time, whether that was computed or measured."""

import math
from array import array
from bisect import bisect_right
from collections.abc import Iterable

from fedrig_core.record.events import Traffic

_MOST_STEPS = 1024  # in one `Traffic`


class Delivery:
    """Gives the bytes that have arrived at some times from the task's start, and an even rate between."""

    __slots__ = ("leg_from_bytes", "moved_bytes", "steady_from_s", "times_s")

    def __init__(self, times_s: Iterable[float], moved_bytes: Iterable[float]) -> None:
        """The first time is the transfer's start."""
        self.times_s, self.moved_bytes = array("d", times_s), array("d", moved_bytes)
        self.steady_from_s = 0.0  # from then on only rates hold it back, and not TCP
        self.leg_from_bytes = 0.0  # while it is being computed: what had arrived when its present leg began

    @property
    def start_s(self) -> float:
        return self.times_s[0]

    @property
    def end_s(self) -> float:
        return self.times_s[-1]

    def add(self, time_s: float, moved_bytes: float) -> None:
        self.times_s.append(time_s)
        self.moved_bytes.append(moved_bytes)

    def bytes_by(self, time_s: float) -> float:
        times_s, moved, later = self.times_s, self.moved_bytes, bisect_right(self.times_s, time_s)
        if not 0 < later < len(times_s):
            return moved[-1] if later else 0.0
        share = (time_s - times_s[later - 1]) / (times_s[later] - times_s[later - 1])
        return moved[later - 1] + share * (moved[later] - moved[later - 1])

    def until(self, time_s: float) -> "Delivery | None":
        """Returns the transfer as it stood at `time_s`, or None if it had not begun."""
        if time_s >= self.end_s:
            return self
        if not (count := bisect_right(self.times_s, time_s)):
            return None
        return Delivery([*self.times_s[:count], time_s], [*self.moved_bytes[:count], self.bytes_by(time_s)])

    def traffic(self, task_start_s: float, step_s: float) -> Traffic:
        from_s, before = task_start_s + self.times_s[0], 0.0
        while self.end_s - self.start_s > _MOST_STEPS * step_s:
            step_s *= 2
        first = math.floor(from_s / step_s)
        steps, total, edge_s = [], 0, (first + 1) * step_s
        for time_s, after in zip(self.times_s, self.moved_bytes, strict=True):
            to_s = task_start_s + time_s
            while edge_s < to_s:
                so_far = int(before + (after - before) * (edge_s - from_s) / (to_s - from_s))
                steps.append(so_far - total)
                total, edge_s = so_far, edge_s + step_s
            from_s, before = to_s, after
        steps.append(int(before) - total)
        return Traffic(step_s, first, steps)
