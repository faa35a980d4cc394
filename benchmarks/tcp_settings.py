"""Chooses sizes and links for testing the TCP model, times them on containers, and predicts them."""

import math
import random
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.lanes.launch import measure
from benchmarks.lanes.trials import Timing, Trial
from fedrig_core.links import tcp
from fedrig_core.links.rates import BYTES_PER_MEGABIT

LANES = 24
_MOST_MBPS = 60  # of all lanes together: delaying packets in user space then takes about half a core
_LOSSLESS_AT_ONCE = 8  # their times are judged to the millisecond
_LONGEST_S = 20  # a large size gets a link that needs no longer for it

Range = tuple[float, float]


class Setting(NamedTuple):
    """Gives a size and a link, which is alike in both directions."""

    size_bytes: int
    mbps: float
    round_trip_ms: float
    loss: float = 0.0
    congestion_control: tcp.CongestionControl = "cubic"

    @property
    def path(self) -> tcp.Path:
        rate = self.mbps * BYTES_PER_MEGABIT
        return tcp.Path(self.round_trip_ms / 1e3, self.loss, rate, self.congestion_control)

    def under_bbr(self) -> "Setting":
        return self._replace(congestion_control="bbr")


def spread_out(
    count: int, seed: int, size_bytes: Range, mbps: Range, round_trip_ms: Range, loss: Range | None = None
) -> list[Setting]:
    """Returns a Latin hypercube: each range has `count` parts on a log scale, with one setting in each."""
    draw = random.Random(seed).random

    def column(low: float, high: float) -> list[float]:
        parts = sorted(range(count), key=lambda _: draw())
        return [low * (high / low) ** ((part + draw()) / count) for part in parts]

    columns = (
        column(*size_bytes),
        column(*mbps),
        column(*round_trip_ms),
        column(*loss) if loss else [0.0] * count,
    )
    return [
        Setting(
            round(size), round(max(rate, size / BYTES_PER_MEGABIT / _LONGEST_S), 1), round(ms), round(lost, 4)
        )
        for size, rate, ms, lost in zip(*columns, strict=True)
    ]


def predicted_s(setting: Setting, count: int, constants: tcp.Constants = tcp.FITTED) -> list[float]:
    """Returns `count` draws of a transfer's time. They are seeded, so that a fit compares like with like."""
    path, size = setting.path, setting.size_bytes
    drawn = (tcp.stretches(size, path, random.Random(size + each).random, constants) for each in range(count))
    return [sum(wait_s + part / min(most, path.bytes_per_s) for wait_s, part, most in each) for each in drawn]


def time_on_lanes(settings: Sequence[Setting]) -> dict[Setting, list[Timing]]:
    """Runs a trial for each entry, so a setting that is listed ten times gets ten timings."""
    usual_s = {each: float(np.median(predicted_s(each, 21))) for each in set(settings)}
    ordered = sorted(settings, key=lambda each: -usual_s[each])  # so that no long one is left for the end
    timings = defaultdict(list)
    trials = [trial_of(each, _load(each, usual_s[each])) for each in ordered]
    for setting, timing in zip(ordered, measure(trials, LANES), strict=True):
        timings[setting].append(timing)
    return {setting: timings[setting] for setting in settings}


def _load(setting: Setting, usual_s: float) -> float:
    mean_mbps = setting.size_bytes / BYTES_PER_MEGABIT / usual_s
    return min(1.0, max(mean_mbps / _MOST_MBPS, 0.0 if setting.loss else 1 / _LOSSLESS_AT_ONCE))


def trial_of(setting: Setting, load: float) -> Trial:
    path = setting.path
    steps = ((0.0, path.bytes_per_s),)
    return Trial(
        *[setting.size_bytes] * 2, steps, steps, load, path.round_trip_s, path.loss, path.congestion_control
    )


def spread(times_s: Sequence[float]) -> float:
    """Returns the deviation of the times' logarithms, which is about their deviation over their mean."""
    return float(np.std([math.log(each) for each in times_s], ddof=1))
