"""Says when tasks start under a buffer.

There are `round.select` places, each for one task. A place is free once the server has heard from its task,
or has given it up at its deadline. It then waits a selection window, as every synchronous task does, and
takes a device that is online. Places that find nobody try again together, a window later at most.
"""

import heapq
import math
from dataclasses import dataclass

from fedrig_core.experiment.schema import Experiment


@dataclass
class Places:
    """Tracks when each place is free to take a device. A checkpoint holds its fields."""

    window_s: float
    due_s: list[float]  # a heap of the times at which windows end
    unfilled: int = 0
    retry_s: float = math.inf

    @classmethod
    def at_the_start(cls, experiment: Experiment) -> "Places":
        return cls(experiment.round.window_s, [experiment.round.window_s] * experiment.select)

    def next_s(self, hopeless_until_s: float) -> float | None:
        """When there is next a place to fill, unless a task ends first. Hopeless retries are left out."""
        next_s = min(self.due_s[0] if self.due_s else math.inf, self.first_retry_s(hopeless_until_s))
        return None if next_s == math.inf else next_s

    def first_retry_s(self, from_s: float) -> float:
        """The first retry at or after `from_s`, rounded as if the windows were added one by one.

        Between two powers of two, each addition after the first moves a float by the same amount.
        """
        at_s = self.retry_s
        if not self.window_s or at_s >= from_s:
            return at_s
        while at_s < from_s < math.inf and (next_s := at_s + self.window_s) > at_s:
            step_s = next_s + self.window_s - next_s
            room_s = min(from_s, 2.0 ** math.frexp(at_s)[1]) - next_s
            at_s = next_s + (max(0.0, room_s // step_s - 2) * step_s if step_s else 0.0)
        return max(at_s, from_s)

    def free(self, at_s: float) -> None:
        heapq.heappush(self.due_s, at_s + self.window_s)

    def count_free(self, now_s: float) -> int:
        """Returns how many places want a device now."""
        while self.due_s and self.due_s[0] <= now_s:
            heapq.heappop(self.due_s)
            self.unfilled += 1
        return self.unfilled

    def fill(self, now_s: float, filled: int) -> None:
        """Notes that so many of the free places have found a device. The rest try again later."""
        self.unfilled -= filled
        later_s = max(now_s + self.window_s, math.nextafter(now_s, math.inf))  # however short the window
        self.retry_s = later_s if self.unfilled and self.window_s else math.inf

    def begin_round(self, now_s: float) -> None:
        """With no window, only a new round or an ended task can bring new candidates."""
        if self.unfilled and not self.window_s:
            self.retry_s = now_s
