"""Describes how the bytes of one transfer arrive over time, whether that was computed or measured."""

import math
from bisect import bisect_right
from dataclasses import dataclass

from fedrig_core.record.events import Traffic

_MOST_STEPS = 1024  # in one `Traffic`


@dataclass(slots=True)
class Delivery:
    """Gives the bytes that have arrived at some times from the task's start, and an even rate between."""

    times_s: list[float]  # the first is the transfer's start
    moved_bytes: list[float]
    steady_from_s: float = 0.0  # from then on only rates hold it back, and not TCP
    leg_from_bytes: float = 0.0  # while it is being computed: what had arrived when its present leg began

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
        times_s, moved = self.times_s, self.moved_bytes
        while times_s[-1] - times_s[0] > _MOST_STEPS * step_s:
            step_s *= 2
        first = math.floor((task_start_s + times_s[0]) / step_s)
        steps, total, later = [], 0, 1
        for step in range(first + 1, math.ceil((task_start_s + times_s[-1]) / step_s)):
            time_s = step * step_s - task_start_s
            while later < len(times_s) - 1 and times_s[later] < time_s:
                later += 1
            so_far = moved[later]
            if times_s[later] > time_s >= times_s[later - 1]:
                share = (times_s[later] - time_s) / (times_s[later] - times_s[later - 1])
                so_far -= share * (so_far - moved[later - 1])
            steps.append(int(so_far) - total)
            total = int(so_far)
        steps.append(int(moved[-1]) - total)
        return Traffic(step_s, first, steps)
