"""Works out how the times at which a device is offline delay one task."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain, takewhile

Span = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Outages:
    """Lists a task's offline spans in order, as (leaves, returns) in seconds from its start."""

    spans: tuple[Span, ...] = ()
    later: Callable[[], Iterable[Span]] | None = None  # yields the rest, while the task's length is unknown

    def all_spans(self) -> Iterable[Span]:
        return chain(self.spans, self.later()) if self.later else self.spans

    def listed_until(self, time_s: float) -> "Outages":
        """Adds the later spans that begin before `time_s` to the list, and forgets the rest."""
        if self.later is None:
            return self
        return Outages((*self.spans, *takewhile(lambda span: span[0] < time_s, self.later())))

    def finish_s(self, start_s: float, work_s: float) -> float:
        """Returns when work that starts at `start_s` has had `work_s` of online time."""
        for leaves_s, returns_s in self.all_spans() if self.later else self.spans:
            if returns_s <= start_s:
                continue
            if start_s + work_s <= leaves_s:
                break
            work_s -= max(0.0, leaves_s - start_s)
            start_s = returns_s
        return start_s + work_s

    def online_s(self, until_s: float) -> float:
        """Returns the online time from the task's start to `until_s`."""
        offline_s = 0.0
        for leaves_s, returns_s in self.spans:
            if until_s <= returns_s:
                return min(until_s, leaves_s) - offline_s
            offline_s += returns_s - leaves_s
        return until_s - offline_s

    def after(self, time_s: float) -> "Outages":
        """Returns the outages that end after `time_s`."""
        if self.later:
            return Outages(later=lambda: (span for span in self.all_spans() if span[1] > time_s))
        return Outages(tuple(span for span in self.spans if span[1] > time_s)) if self.spans else self

    def on_the_wall(self, speed: float, longest_s: float) -> "Outages":
        """Returns the same outages in wall seconds, each cut short at `longest_s`."""
        spans, device_s, wall_s = [], 0.0, 0.0
        for leaves_s, returns_s in self.spans:
            cut_s = wall_s + (leaves_s - device_s) / speed
            device_s, wall_s = returns_s, cut_s + min((returns_s - leaves_s) / speed, longest_s)
            spans.append((cut_s, wall_s))
        return Outages(tuple(spans))


NO_OUTAGES = Outages()
