"""Finds the outages that a task will meet in its device's availability trace."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import islice

from fedrig_core.devices.outages import NO_OUTAGES, Outages, Span
from fedrig_core.devices.population import Population
from fedrig_core.errors import ExperimentError

MAX_OUTAGES_PER_ROUND = 3_000_000  # beyond each task's first `_FEW_OUTAGES`
_FEW_OUTAGES = 32  # up to so many, a task's outages are listed all the way to its deadline
_OVERRUN = 4  # otherwise they are listed for this many times its intended length
_MOST_LATER_OUTAGES = 100_000  # that one task may meet beyond those


class OutageFinder:
    """Lists each task's outages, and refuses a round that would meet too many."""

    def __init__(self, population: Population, drops: bool) -> None:
        """With `drops`, a task ends at its first outage."""
        self._population, self._drops = population, drops
        self._counted_round = self._counted_outages = 0
        self._counted_for: dict[tuple[int, float], int] = {}  # by device and start, as a task may run again

    def count_for(self, round_number: int) -> None:
        """Counts the outages that are found from now on towards this round's limit."""
        if round_number != self._counted_round:
            self._counted_round, self._counted_outages, self._counted_for = round_number, 0, {}

    def find(self, device: int, start_s: float, stop_s: float, work_s: float) -> Outages:
        """Returns the outages of a task that needs `work_s` of online time, and is given up at `stop_s`."""
        self._counted_outages -= self._counted_for.pop((device, start_s), 0)
        listed_s = stop_s if stop_s < math.inf else _OVERRUN * work_s
        if self._population.surely_stays_online(device, start_s, listed_s):
            return NO_OUTAGES
        spans: list[tuple[float, float]] = []
        offline_s = 0.0
        for leaves_s, returns_s in self._population.outages(device, start_s):
            has_many = len(spans) >= _FEW_OUTAGES
            is_after_work = leaves_s - offline_s > _OVERRUN * work_s
            if leaves_s >= stop_s or (is_after_work and (has_many or stop_s == math.inf)):
                break
            spans.append((leaves_s, returns_s))
            if self._drops:  # the first outage ends the task
                break
            offline_s += returns_s - leaves_s
            self._counted_outages += has_many
            if self._counted_outages > MAX_OUTAGES_PER_ROUND:
                raise ExperimentError(
                    f"the tasks of round {self._counted_round} would meet more than "
                    f"{MAX_OUTAGES_PER_ROUND:,} outages, which is the limit. Lower round.deadline_s or "
                    "training.epochs, or use a trace with longer sessions."
                )
        if len(spans) > _FEW_OUTAGES:
            self._counted_for[device, start_s] = len(spans) - _FEW_OUTAGES
        return Outages(tuple(spans)) if spans else NO_OUTAGES

    def find_on_route(self, device: int, start_s: float, stop_s: float, work_s: float) -> Outages:
        """Returns the outages of a task that a link trace or bottleneck can stretch far past `work_s`."""
        if self._drops:
            return self.find(device, start_s, stop_s, math.inf)
        outages = self.find(device, start_s, stop_s, work_s)
        if stop_s < math.inf and len(outages.spans) < _FEW_OUTAGES:  # so that is all of them
            return outages
        later = partial(self._later_outages, device, start_s, stop_s, len(outages.spans))
        return Outages(outages.spans, later)

    def _later_outages(self, device: int, start_s: float, stop_s: float, listed: int) -> Iterator[Span]:
        for count, span in enumerate(islice(self._population.outages(device, start_s), listed, None)):
            if span[0] >= stop_s:
                return
            if count >= _MOST_LATER_OUTAGES:
                raise ExperimentError(
                    f"device {device}'s task would meet more than {_MOST_LATER_OUTAGES:,} outages, since its "
                    "link moves next to nothing while it is online. Use a faster link, or a trace with "
                    "longer sessions."
                )
            yield span
