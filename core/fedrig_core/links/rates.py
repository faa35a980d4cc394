"""Describes a rate that changes in steps, and works out how long bytes take at it."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise

BYTES_PER_MEGABIT = 125_000

RateStep = tuple[float, float]  # from this time on, so many bytes a second


class Rates:
    """Gives a rate for every time from 0 on. The last step lasts for ever."""

    def __init__(self, steps: Iterable[RateStep]) -> None:
        """The steps are in order, and the first is at time 0."""
        self.steps = list(steps)
        self._starts_s = [start_s for start_s, _ in self.steps]
        moved = (rate * (end_s - start_s) for (start_s, rate), (end_s, _) in pairwise(self.steps))
        self._bytes_before = list(accumulate(moved, initial=0.0))

    @property
    def peak_bytes_per_s(self) -> float:
        return max(rate for _, rate in self.steps)

    def bytes_by(self, time_s: float) -> float:
        """Returns the bytes that can move from time 0 to `time_s`."""
        index = max(0, bisect_right(self._starts_s, time_s) - 1)
        start_s, rate = self.steps[index]
        return self._bytes_before[index] + rate * (time_s - start_s)

    def time_for(self, size_bytes: float) -> float:
        """Returns the first time by which so many bytes can have moved, which may be infinity."""
        if size_bytes <= 0:
            return 0.0
        index = bisect_left(self._bytes_before, size_bytes) - 1
        start_s, rate = self.steps[index]
        return start_s + (size_bytes - self._bytes_before[index]) / rate if rate else math.inf

    def finish_s(self, start_s: float, size_bytes: float) -> float:
        """Returns when a transfer that starts at `start_s` has moved so many bytes."""
        return max(start_s, self.time_for(self.bytes_by(start_s) + size_bytes))

    def on_the_wall(self, speed: float) -> "Rates":
        return Rates((start_s / speed, rate * speed) for start_s, rate in self.steps)


class RateTrace:
    """Gives one direction of a link a rate for every time, from a recording that repeats."""

    def __init__(self, steps: Iterable[RateStep], duration_s: float) -> None:
        """The steps are as for `Rates`. All begin before `duration_s`, and some rate is above 0."""
        self._once = Rates(steps)
        self.steps, self.duration_s = self._once.steps, duration_s
        self._ends_s = [*(start_s for start_s, _ in self.steps[1:]), duration_s]
        self._total_bytes = self._once.bytes_by(duration_s)
        self.mean_bytes_per_s = self._total_bytes / duration_s
        self.peak_bytes_per_s = self._once.peak_bytes_per_s

    def steps_from(self, time_s: float, origin_s: float = 0.0) -> Iterator[tuple[float, float]]:
        """Yields the rate at `time_s` and every later one, each with its end. Times count from `origin_s`."""
        repeats, within_s = divmod(origin_s + time_s, self.duration_s)
        first = bisect_right(self._ends_s, within_s)
        while True:
            for index in range(first, len(self.steps)):
                yield self.steps[index][1], repeats * self.duration_s + self._ends_s[index] - origin_s
            first, repeats = 0, repeats + 1

    def bytes_by(self, time_s: float) -> float:
        repeats, within_s = divmod(time_s, self.duration_s)
        return repeats * self._total_bytes + self._once.bytes_by(within_s)
