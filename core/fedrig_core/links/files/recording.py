"""Defines what a reader of rate traces is told, what it returns, and how it asks for more."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fedrig_core.errors import InputError
from fedrig_core.links.generator import Direction
from fedrig_core.links.rates import BYTES_PER_MEGABIT, RateTrace
from fedrig_core.traces.csv_times import MAX_TIME_S

MAX_STEPS = 2_000_000
TIME_DIGITS = 6  # times count in whole microseconds
BOTH_DIRECTIONS = "It holds both directions. This is the downlink, and --direction uplink gives the other."
_LEAST_MEAN_MBPS, _MOST_MBPS = 1e-6, 1e9

Floats = NDArray[np.float64]
OptionName = Literal["unit", "time_unit", "rate_column", "time_column", "step_s"]


@dataclass(frozen=True)
class ReadOptions:
    """Holds what a user says about a file, beyond what the file says itself."""

    direction: Direction | None = None  # for a file that holds both
    unit: str | None = None
    time_unit: str | None = None
    rate_column: str | None = None
    time_column: str | None = None
    step_s: float | None = None


class AmbiguousError(InputError):
    """Says that a file can be read in several ways, and which of the `ReadOptions` would settle it."""

    def __init__(self, path: Path, doubt: str, option: OptionName, choices: Sequence[str]) -> None:
        super().__init__(f"{path}: {doubt}")
        self.option, self.choices = option, choices


@dataclass(frozen=True)
class Recording:
    """Holds the rates that a file gives. `mbps[i]` holds from `edges_s[i]` to `edges_s[i + 1]`."""

    edges_s: Floats  # rising, from 0
    mbps: Floats
    direction: Direction | None = None  # if the file says
    notes: list[str] = field(default_factory=list)  # how the file was understood

    @property
    def duration_s(self) -> float:
        return float(self.edges_s[-1])

    @property
    def mean_mbps(self) -> float:
        return float(np.sum(self.mbps * np.diff(self.edges_s))) / self.duration_s

    def checked(self, path: Path) -> "Recording":
        """Returns the recording, if a link can follow it."""
        if len(self.mbps) > MAX_STEPS:
            raise InputError(f"{path} has {len(self.mbps):,} rates, and the limit is {MAX_STEPS:,}. Cut it.")
        if not 0 < self.duration_s <= MAX_TIME_S:
            raise InputError(f"{path} lasts {self.duration_s:.3g} s. Check the unit of its times.")
        if not self.mbps.max() <= _MOST_MBPS:
            raise InputError(f"{path} reaches {self.mbps.max():.3g} Mbit/s. Check the unit of its rates.")
        if self.mean_mbps < _LEAST_MEAN_MBPS:
            raise InputError(f"{path}: every rate is 0, or next to it, so no transfer would ever end.")
        return self

    def as_trace(self) -> RateTrace:
        steps = zip(self.edges_s[:-1].tolist(), (self.mbps * BYTES_PER_MEGABIT).tolist(), strict=True)
        return RateTrace(steps, self.duration_s)


def edges_from_starts(starts_s: Floats) -> Floats:
    """Adds the end of the last row. That lasts the usual step, or the step before it if that is shorter."""
    steps_s = np.diff(starts_s)
    last_s = min(steps_s[-1], np.sort(steps_s)[len(steps_s) // 2]) if len(steps_s) else 1.0
    return np.append(starts_s, starts_s[-1] + last_s).round(TIME_DIGITS)
