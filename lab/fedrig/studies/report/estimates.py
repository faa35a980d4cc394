"""Estimates a mean, or a ratio of two means, with its 95% interval."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import covariance, fmean, variance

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


@dataclass(frozen=True)
class Ratio:
    """Holds a ratio of two means, with its 95% interval if it has one. That need not be symmetric."""

    value: float
    low: float | None = None
    high: float | None = None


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


def ratio_of_means(above: Sequence[float], below: Sequence[float]) -> Ratio:
    """Returns the ratio of paired values' means, with Fieller's interval. The mean `below` may not be 0.

    The interval holds each r for which a t-test cannot tell above − r × below from 0. It has no ends if that
    test cannot tell `below` itself from 0.
    """
    base = fmean(below)
    ratio = fmean(above) / base
    if (count := len(below)) < 2:
        return Ratio(ratio)
    scale = t_quantile(count - 1) ** 2 / count
    if (curvature := base**2 - scale * variance(below)) <= 0:
        return Ratio(ratio)
    # Solving for r − ratio spares a difference of two near products.
    rests = [top - ratio * bottom for top, bottom in zip(above, below, strict=True)]
    shift = scale * covariance(rests, below) / curvature
    margin = math.sqrt(shift**2 + scale * variance(rests) / curvature)
    return Ratio(ratio, ratio - shift - margin, ratio - shift + margin)


@cache
def t_quantile(degrees_of_freedom: int, comparisons: int = 1) -> float:
    """Returns the factor of a 95% interval, or by Bonferroni's rule of several that hold together."""
    return float(stdtrit(degrees_of_freedom, 1 - 0.025 / comparisons))


def as_columns(found: Estimate | None) -> tuple[float | None, float | None, float | None, int]:
    """Returns what a CSV file holds of an estimate: its mean, its interval's ends and its count."""
    return (found.mean, found.low, found.high, found.count) if found else (None, None, None, 0)
