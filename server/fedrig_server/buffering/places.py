"""When FedBuff's tasks start, without I/O or a clock.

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
    """Its fields are what a checkpoint holds."""

    window_s: float
    due_s: list[float]  # a heap of the times at which windows end
    unfilled: int = 0
    retry_s: float = math.inf

    @classmethod
    def at_the_start(cls, experiment: Experiment) -> "Places":
        return cls(experiment.round.window_s, [experiment.round.window_s] * experiment.select)

    @property
    def next_s(self) -> float | None:
        """When there is next a place to fill, unless a task ends first."""
        next_s = min(self.due_s[0] if self.due_s else math.inf, self.retry_s)
        return None if next_s == math.inf else next_s

    def free(self, at_s: float) -> None:
        heapq.heappush(self.due_s, at_s + self.window_s)

    def fill(self, now_s: float, candidates: int) -> int:
        """How many of the candidates get a place now."""
        while self.due_s and self.due_s[0] <= now_s:
            heapq.heappop(self.due_s)
            self.unfilled += 1
        filled = min(self.unfilled, candidates)
        self.unfilled -= filled
        self.retry_s = now_s + self.window_s if self.unfilled and self.window_s else math.inf
        return filled

    def begin_round(self, now_s: float) -> None:
        """With no window, only a new round or an ended task can bring new candidates."""
        if self.unfilled and not self.window_s:
            self.retry_s = now_s
