"""Estimates a mean with its 95% interval."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from scipy.special import stdtrit


@dataclass(frozen=True)
class Estimate:
    """Holds the mean of `count` values, with its 95% interval if it has one."""

    mean: float
    margin: float | None  # half the interval's width; None where there is no interval
    count: int

    @property
    def low(self) -> float | None:
        return None if self.margin is None else self.mean - self.margin

    @property
    def high(self) -> float | None:
        return None if self.margin is None else self.mean + self.margin


def mean_of(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return math.fsum(known) / len(known) if known else None


def estimate(values: Iterable[float | None]) -> Estimate | None:
    """Returns the mean of the values that are not None, with Student's interval."""
    known = [value for value in values if value is not None]
    if (mean := mean_of(known)) is None:
        return None
    if (count := len(known)) == 1:
        return Estimate(mean, None, 1)
    standard_error = math.hypot(*(value - mean for value in known)) / math.sqrt(count * (count - 1))
    return Estimate(mean, t_quantile(count - 1) * standard_error, count)


@cache
def t_quantile(degrees_of_freedom: int) -> float:
    return float(stdtrit(degrees_of_freedom, 0.975))
