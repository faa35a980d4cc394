"""Times a task's transfers on a link whose rate varies, or which has latency or loss, or is shared."""

import math
import random
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, repeat
from typing import NamedTuple

from fedrig_core.devices.outages import Outages
from fedrig_core.devices.profiles import Link
from fedrig_core.experiment.bottlenecks import Bottleneck
from fedrig_core.links import tcp
from fedrig_core.links.delivery import Delivery
from fedrig_core.links.rates import Rates, RateStep, RateTrace

DOWN, UP = 0, 1  # the directions, as indices
_EXACT_RATE_STEPS = 50_000  # the rest are merged into as many again, so that they fit a worker's offer
_NO_OUTAGE = math.inf, math.inf

# Part of a transfer under one limit: at most so many bytes a second, until this time or so many bytes.
Leg = tuple[float, float, float]
# Whoever plays a leg sends back the time at which it ended, and the bytes that it moved.
Legs = Generator[Leg, tuple[float, float], None]


class Lane(NamedTuple):
    """One direction of a device's own link, during one task."""

    bytes_per_s: float  # as drawn for the task, or the trace's mean
    trace: RateTrace | None
    fair_bytes_per_s: float  # what bottlenecks would give it, were its whole cohort to transfer at once


@dataclass(slots=True)
class Route:
    """Holds what limits one task's transfers, apart from other tasks. Times are from the task's start."""

    link: Link
    lanes: tuple[Lane, Lane]
    trace_start_s: float  # where in its traces the task starts
    congestion_control: tcp.CongestionControl
    loss_seed: int
    bottlenecks: Sequence[tuple[str, Bottleneck]]  # by name, in the order in which a download crosses them
    has_uncertain_shares: bool  # such as beside lossy links, whose flows take what chance gives them
    traced_until_s: float  # then a trace keeps its mean, or timing a hopeless task could take without bound

    def tcp_path(self, direction: int, is_shared: bool) -> tcp.Path:
        lane, link = self.lanes[direction], self.link
        rate = min(lane.bytes_per_s, lane.fair_bytes_per_s) if is_shared else lane.bytes_per_s
        return tcp.Path(link.round_trip_s, link.loss, rate, self.congestion_control)

    def legs(
        self, direction: int, size_bytes: int, delivery: Delivery, outages: Outages, is_shared: bool
    ) -> Legs:
        """Yields the legs of a transfer that begins at `delivery.start_s`, and adds each to `delivery`."""
        now_s, left_bytes, wait_s = delivery.start_s, float(size_bytes), self.link.setup_s
        path = self.tcp_path(direction, is_shared) if self.link.has_latency_or_loss else None
        draw = self._draws(direction)
        yield 0.0, now_s, 0.0  # until it begins
        for leaves_s, returns_s in chain(outages.all_spans(), [_NO_OUTAGE]):
            if now_s < leaves_s:
                parts = tcp.stretches(left_bytes, path, draw) if path else [(0.0, left_bytes, math.inf)]
                for pause_s, stretch_bytes, most in parts:
                    part_bytes = stretch_bytes
                    if wait_s := wait_s + pause_s:
                        ready_s = now_s + wait_s
                        now_s, _ = yield 0.0, min(ready_s, leaves_s), 0.0
                        wait_s, delivery.steady_from_s = ready_s - now_s, now_s
                        delivery.add(now_s, size_bytes - left_bytes)
                    rates = self._rates_from(direction, now_s)
                    rate, until_s = next(rates)
                    while part_bytes > 0 and now_s < leaves_s:
                        while until_s <= now_s:
                            rate, until_s = next(rates)
                        if now_s >= self.traced_until_s:
                            rate, until_s = self.lanes[direction].bytes_per_s, math.inf
                        now_s, moved = yield min(rate, most), min(until_s, leaves_s), part_bytes
                        part_bytes, left_bytes = part_bytes - moved, left_bytes - moved
                        delivery.leg_from_bytes = size_bytes - left_bytes
                        delivery.add(now_s, size_bytes - left_bytes)
                        if most < rate:
                            delivery.steady_from_s = now_s
                    if part_bytes > 0 or wait_s:
                        break
                else:
                    delivery.moved_bytes[-1] = size_bytes  # without rounding errors
                    return
            if now_s < returns_s:
                now_s, _ = yield 0.0, returns_s, 0.0
                delivery.add(now_s, size_bytes - left_bytes)
            if path:  # the outage broke the connection
                wait_s = max(wait_s, tcp.reconnection_s(path))

    def deliver_alone(self, direction: int, size_bytes: int, start_s: float, outages: Outages) -> Delivery:
        """Returns the transfer as it goes with no other on its way."""
        delivery = Delivery([start_s], [0.0])
        legs = self.legs(direction, size_bytes, delivery, outages, is_shared=False)
        play_alone(legs, next(legs), start_s)
        return delivery

    def expected_s(self, direction: int, size_bytes: int) -> float:
        """Returns the time that a device allows for a transfer, from its mean rate and its fair share."""
        lane, wait_s = self.lanes[direction], self.link.setup_s
        rate = min(lane.bytes_per_s, lane.fair_bytes_per_s)
        if not self.link.has_latency_or_loss:
            return wait_s + size_bytes / rate
        parts = tcp.stretches(size_bytes, self.tcp_path(direction, is_shared=True), self._draws(direction))
        return wait_s + sum(pause_s + part_bytes / min(rate, most) for pause_s, part_bytes, most in parts)

    def traced_rates(self, direction: int, outages: Outages, until_s: float) -> Rates | None:
        """Returns the direction's trace by the task's online time. Beyond `until_s` it has its mean rate."""
        if (lane := self.lanes[direction]).trace is None:
            return None
        steps: list[RateStep] = []
        now_s = offline_s = 0.0
        for leaves_s, returns_s in (*outages.spans, _NO_OUTAGE):
            for rate, ends_s in self._rates_from(direction, now_s):
                if now_s >= until_s:
                    return Rates([*steps, (now_s - offline_s, lane.bytes_per_s)])
                if now_s >= leaves_s:
                    break
                if len(steps) >= _EXACT_RATE_STEPS:
                    to_s = min(now_s + until_s / _EXACT_RATE_STEPS, leaves_s)
                    before, after = (lane.trace.bytes_by(self.trace_start_s + at) for at in (now_s, to_s))
                    steps.append((now_s - offline_s, max(0.0, after - before) / (to_s - now_s)))
                    now_s = to_s
                elif ends_s > now_s:
                    steps.append((now_s - offline_s, rate))
                    now_s = min(ends_s, leaves_s)
            now_s, offline_s = returns_s, offline_s + returns_s - leaves_s
            if returns_s == math.inf:  # it never comes back
                break
        return Rates(steps or [(0.0, lane.bytes_per_s)])

    def _rates_from(self, direction: int, time_s: float) -> Iterator[tuple[float, float]]:
        if (lane := self.lanes[direction]).trace is None:
            return repeat((lane.bytes_per_s, math.inf))
        return lane.trace.steps_from(time_s, origin_s=self.trace_start_s)

    def _draws(self, direction: int) -> Callable[[], float]:
        # Python promises that `random()` gives the same numbers in every version.
        return random.Random(2 * self.loss_seed + direction).random if self.link.loss else lambda: 0.5


def play_alone(legs: Legs, leg: Leg, now_s: float, moved_bytes: float = 0.0, share: float = math.inf) -> bool:
    """Plays a transfer to its end at a steady `share`, from `now_s` in a leg that has moved some bytes.

    Returns whether the share held it back.
    """
    is_held = False
    with suppress(StopIteration):
        while True:
            rate, until_s, size_bytes = leg
            if rate > share:
                rate, is_held = share, True
            end_s = now_s + (size_bytes - moved_bytes) / rate if rate else math.inf
            if end_s <= until_s:
                leg = legs.send((now_s := end_s, size_bytes))
            else:
                moved_bytes = min(size_bytes, moved_bytes + rate * (until_s - now_s))
                leg = legs.send((now_s := until_s, moved_bytes))
            moved_bytes = 0.0
    return is_held
