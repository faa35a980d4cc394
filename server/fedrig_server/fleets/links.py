"""Decides how a task's link is held to its plan on a worker, and reads what the link really delivered."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from fedrig_core.devices.route import DOWN, UP
from fedrig_core.devices.routing import capacities
from fedrig_core.devices.task import Task
from fedrig_core.links import tcp
from fedrig_core.links.delivery import Delivery
from fedrig_core.links.rates import Rates
from fedrig_core.net.tc_commands import Shape, SharedLink
from fedrig_core.record.events import LinkCheck, NetworkMeans
from fedrig_server.network.turn_result import TurnResult

_TRACE_OVERRUN, _TRACE_SPARE_S = 4, 600.0  # a task gets its trace for so many times its length, and more
_SETTLING_ROUND_TRIPS = 3
_LEAST_CHECKED_WALL_S = 0.2  # progress is seen only chunk by chunk


@dataclass(frozen=True)
class Links:
    """Applies the means that work on this machine: real delay, loss and queues, or computed rates."""

    means: NetworkMeans

    def is_computed(self, task: Task) -> bool:
        """Whether the task's transfers are held to the rates that the network model gave them."""
        is_delay_computed = task.link.has_latency_or_loss and self.means.delay == "computed"
        return task.transfers is not None and (self.means.sharing == "computed" or is_delay_computed)

    def is_timed_by_tcp(self, task: Task) -> bool:
        meets_others = self.means.sharing == "queue"
        return (task.link.has_latency_or_loss or meets_others) and not self.is_computed(task)

    def shape(self, task: Task, direction: int, speed: float) -> Shape:
        link, bytes_per_s = task.link, (task.downlink_bytes_per_s, task.uplink_bytes_per_s)[direction]
        if task.route is None:
            return Shape(bytes_per_s * speed)
        bytes_per_s = min(bytes_per_s, task.route.lanes[direction].fair_bytes_per_s)
        if self.is_computed(task):
            rates = computed_rates(task, direction).on_the_wall(speed)
            return Shape(bytes_per_s * speed, rates=rates, from_transfer_start=True)
        length_s = task.outages.finish_s(0.0, _TRACE_OVERRUN * task.intended.total_s)
        traced = task.route.traced_rates(direction, task.outages, min(task.stop_s, length_s + _TRACE_SPARE_S))
        return Shape(
            task.route.lanes[direction].bytes_per_s * speed,
            link.latency_ms / 1e3 / speed,
            link.loss,
            rates=traced and traced.on_the_wall(speed),
        )

    def bottlenecks(self, task: Task, speed: float) -> tuple[SharedLink, ...]:
        if self.means.sharing != "queue" or task.route is None:
            return ()
        return tuple(
            SharedLink(
                f"{name}/{each.group_of(task.job.device)}",
                *(rate * speed if rate < math.inf else 0.0 for rate in capacities(each)),
            )
            for name, each in task.route.bottlenecks
        )

    def check(
        self, task: Task, measured: Sequence[Delivery], result: TurnResult, speed: float
    ) -> LinkCheck | None:
        if not self.is_timed_by_tcp(task) or result.tcp is None:
            return None
        compared = [self._steady_bytes(task, *each, speed) for each in enumerate(measured)]
        round_trip_s = result.tcp.min_round_trip_s
        return LinkCheck(
            intended_bytes=sum(intended for intended, _ in compared),
            delivered_bytes=sum(delivered for _, delivered in compared),
            intended_round_trip_s=task.link.round_trip_s,
            round_trip_s=None if round_trip_s is None else round_trip_s * speed,
            intended_loss=task.link.loss,
            sent_packets=result.tcp.sent_packets,
            lost_packets=result.tcp.lost_packets,
        )

    def _steady_bytes(
        self, task: Task, direction: int, measured: Delivery, speed: float
    ) -> tuple[float, float]:
        """Returns the predicted and the measured bytes of the time in which a rate is the limit of both."""
        if task.route is None or task.transfers is None or task.outages.spans:
            return 0.0, 0.0
        path = task.route.tcp_path(direction, is_shared=True)
        if task.route.has_uncertain_shares or tcp.is_limited_by_loss(path):  # so chance sets its rate
            return 0.0, 0.0
        predicted = task.transfers.upload if direction == UP else task.transfers.download
        from_s = max(predicted.start_s, predicted.steady_from_s) + max(
            0.0, measured.start_s - predicted.start_s
        )
        from_s += _SETTLING_ROUND_TRIPS * task.link.round_trip_s
        to_s = min(predicted.end_s, measured.end_s)
        if to_s - from_s < _LEAST_CHECKED_WALL_S * speed:
            return 0.0, 0.0
        intended, delivered = (each.bytes_by(to_s) - each.bytes_by(from_s) for each in (predicted, measured))
        return intended, delivered


def computed_rates(task: Task, direction: int) -> Rates:
    """Returns the rates that the network model gave a transfer, by online time from its start."""
    assert task.route is not None and task.transfers is not None
    delivery = task.transfers.upload if direction == UP else task.transfers.download
    origin_s = task.outages.online_s(delivery.start_s)
    times_s = [task.outages.online_s(time_s) - origin_s for time_s in delivery.times_s]
    steps = [
        (from_s, max(0.0, after - before) / (to_s - from_s))
        for (from_s, before), (to_s, after) in pairwise(zip(times_s, delivery.moved_bytes, strict=True))
        if to_s > from_s
    ]
    # The link's own rate follows, so that a transfer that has fallen a little behind can always end.
    lane = task.route.lanes[direction]
    last = max(steps[-1][1] if steps else 0.0, min(lane.bytes_per_s, lane.fair_bytes_per_s))
    return Rates([*steps, (times_s[-1], last)])


def measured_deliveries(
    task: Task, result: TurnResult, speed: float, phase_ends_s: Sequence[float], moved: tuple[int, int]
) -> tuple[Delivery, ...]:
    """Returns how the bytes of the transfers that began really arrived, in device time."""
    spans_s = [(0.0, phase_ends_s[0]), *([tuple(phase_ends_s[1:])] if len(phase_ends_s) == 3 else [])]
    deliveries = []
    for direction, (from_s, to_s) in enumerate(spans_s):
        progress = result.download_progress if direction == DOWN else result.upload_progress
        seen = [(wall_s * speed, min(size, moved[direction])) for wall_s, size in progress]
        points = [(from_s, 0), *(each for each in seen if from_s < each[0] < to_s), (to_s, moved[direction])]
        online = Delivery([time_s for time_s, _ in points], [size for _, size in points])
        deliveries.append(_with_outages(online, task))
    return tuple(deliveries)


def _with_outages(online: Delivery, task: Task) -> Delivery:
    outages = task.outages
    points = [
        (outages.finish_s(0.0, time_s), size)
        for time_s, size in zip(online.times_s, online.moved_bytes, strict=True)
    ]
    for span in outages.spans:
        if points[0][0] < span[0] and span[1] < outages.finish_s(0.0, online.end_s):
            points += [(time_s, online.bytes_by(outages.online_s(span[0]))) for time_s in span]
    points.sort()
    return Delivery([time_s for time_s, _ in points], [size for _, size in points])
