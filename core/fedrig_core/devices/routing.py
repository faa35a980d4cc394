"""Gives each task the rates of its device's link, and a route where bytes over a rate would not do."""

import math
import statistics

from fedrig_core import seeds
from fedrig_core.devices.population import Population
from fedrig_core.devices.profiles import Normal
from fedrig_core.devices.route import DOWN, UP, Lane, Route
from fedrig_core.experiment.bottlenecks import Bottleneck
from fedrig_core.experiment.schema import Experiment
from fedrig_core.links import tcp
from fedrig_core.links.catalog import Direction, load_rate_trace
from fedrig_core.links.rates import BYTES_PER_MEGABIT, RateTrace

_TRACED_DEADLINES = 4  # a task's intended times follow its traces for so many
_STEPS_PER_TRANSFER = 8  # at least, in the recorded traffic of a typical one
_FINE_ENOUGH_STEP_S = 0.25  # for a load, which is a mean over a second

Rate = seeds.PositiveNormal | RateTrace  # the first in megabits a second


def capacities(bottleneck: Bottleneck) -> tuple[float, float]:
    """Returns its bytes a second in each direction, with infinity for no limit."""
    down_mbps, up_mbps = bottleneck.downlink_mbps or math.inf, bottleneck.uplink_mbps or math.inf
    return down_mbps * BYTES_PER_MEGABIT, up_mbps * BYTES_PER_MEGABIT


class Router:
    """Knows the rates, traces and bottlenecks of a population's links."""

    def __init__(self, experiment: Experiment, population: Population) -> None:
        self._experiment, self._link_of, self._links = experiment, population.link_of, population.links
        self._rates = {
            name: (
                self._rate(link.downlink_mbps, link.downlink_trace, "downlink"),
                self._rate(link.uplink_mbps, link.uplink_trace, "uplink"),
            )
            for name, link in population.links.items()
        }
        self._routed = {
            name for name, link in self._links.items() if experiment.bottlenecks or not link.is_plain
        }
        self.has_routes = bool(self._routed)
        self.bottlenecks = sorted(
            experiment.bottlenecks.items(), key=lambda each: (-(each[1].devices or math.inf), each[0])
        )
        changes = 1, *map(int, experiment.round.deadline_schedule)
        self._longest_cutoff_s = max(experiment.cutoff_s(number) or math.inf for number in changes)
        self._fair_bytes_per_s = self._fair_share(DOWN), self._fair_share(UP)
        self._has_uncertain_shares = bool(self.bottlenecks) and any(
            map(self._is_limited_by_loss, self._links)
        )

    def bytes_per_s(self, device: int, down_quantile: float, up_quantile: float) -> tuple[float, float]:
        """Returns the link's rate in each direction at these quantiles. A trace gives its mean."""
        down, up = self._rates[self._link_of[device]]
        return _drawn(down, down_quantile), _drawn(up, up_quantile)

    def luckiest_bytes_per_s(self, device: int, quantile: float) -> list[float]:
        """Returns the rates at a high quantile, or at a trace's peak, with the bottlenecks to itself."""
        own = [
            rate.peak_bytes_per_s if isinstance(rate, RateTrace) else _drawn(rate, quantile)
            for rate in self._rates[self._link_of[device]]
        ]
        shared = map(capacities, self._experiment.bottlenecks.values())
        return [min(rates) for rates in zip(own, *shared, strict=True)]

    def route(
        self, device: int, round_number: int, start_s: float, runs_on: bool, down: float, up: float
    ) -> Route | None:
        """Returns None for a link of the device's own that keeps the drawn rates and has no delay."""
        if (name := self._link_of[device]) not in self._routed:
            return None
        link, seed = self._links[name], self._experiment.seed
        down_trace, up_trace = (rate if isinstance(rate, RateTrace) else None for rate in self._rates[name])
        offset_s = link.trace_start_s
        if offset_s is None and (lengths_s := [each.duration_s for each in (down_trace, up_trace) if each]):
            offset_s = seeds.draw_uniform(seed, "trace start", 0, device) * max(lengths_s)
        return Route(
            link,
            (
                Lane(down, down_trace, self._fair_bytes_per_s[DOWN]),
                Lane(up, up_trace, self._fair_bytes_per_s[UP]),
            ),
            trace_start_s=(offset_s or 0.0) + start_s,
            congestion_control=self._experiment.fleet.congestion_control,
            loss_seed=seeds.draw_bits(seed, "packet loss", round_number, device) if link.loss else 0,
            bottlenecks=self.bottlenecks,
            has_uncertain_shares=self._has_uncertain_shares,
            traced_until_s=self._traced_until_s(round_number, runs_on),
        )

    def traffic_steps_s(self, download_bytes: int, upload_bytes: int) -> tuple[float, float]:
        """Returns the steps by which downloads and uploads of about these sizes are recorded.

        One direction may be far quicker, and the other's step would then flatten its peak.
        """
        down_s, up_s = self._traffic_step_s(DOWN, download_bytes), self._traffic_step_s(UP, upload_bytes)
        least_s = min(max(down_s, up_s), _FINE_ENOUGH_STEP_S)
        return max(down_s, least_s), max(up_s, least_s)

    def _traffic_step_s(self, direction: int, size_bytes: int) -> float:
        """Returns a power of two."""
        typical_s = statistics.median(
            self._links[name].setup_s
            + 4 * self._links[name].round_trip_s
            + size_bytes / min(_drawn(rates[direction], 0.5), self._fair_bytes_per_s[direction])
            for name, rates in self._rates.items()
            if name in self._routed
        )
        typical_s = min(typical_s, self._experiment.cutoff_s(1) or math.inf)
        return 2.0 ** math.floor(math.log2(max(typical_s / _STEPS_PER_TRANSFER, 1e-3)))

    def _traced_until_s(self, round_number: int, runs_on: bool) -> float:
        """Returns a time from a task's start by which it has long been stopped, or else the run has ended."""
        experiment = self._experiment
        later_rounds = experiment.rounds - round_number if runs_on else 0
        windows_s = later_rounds * experiment.round.window_s
        return windows_s + (later_rounds + _TRACED_DEADLINES) * self._longest_cutoff_s

    def _rate(self, mbps: Normal | None, trace: str | None, direction: Direction) -> Rate:
        if mbps:
            return seeds.PositiveNormal(mbps.mean, mbps.sd)
        return load_rate_trace(trace or "", direction, self._experiment.seed)

    def _is_limited_by_loss(self, name: str) -> bool:
        link, control = self._links[name], self._experiment.fleet.congestion_control
        typical = map(min, (_drawn(rate, 0.5) for rate in self._rates[name]), self._fair_bytes_per_s)
        return any(
            tcp.is_limited_by_loss(tcp.Path(link.round_trip_s, link.loss, rate, control)) for rate in typical
        )

    def _fair_share(self, direction: int) -> float:
        devices, invited = self._experiment.data.devices, self._experiment.invited
        shares = [
            capacities(each)[direction] / max(1.0, min(each.devices or devices, devices) * invited / devices)
            for each in self._experiment.bottlenecks.values()
        ]
        return min(shares, default=math.inf)


def _drawn(rate: Rate, quantile: float) -> float:
    if isinstance(rate, seeds.PositiveNormal):
        return rate.at(quantile) * BYTES_PER_MEGABIT
    return rate.mean_bytes_per_s
