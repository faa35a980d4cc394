"""Describes the limits on one task's links, CPU, memory and duration, in wall time."""

import math
from dataclasses import dataclass, replace

from fedrig_core.devices.outages import Outages
from fedrig_core.net import rig_pb2
from fedrig_core.net.pace import shape_to_message
from fedrig_core.net.shaper import PeerLink
from fedrig_core.net.tc_commands import Shape, SharedLink

BOARD_PATIENCE_S = 60  # longer than keepalive needs to notice a board that has lost its power


@dataclass(frozen=True)
class Quota:
    """Limits a worker's CPU while it trains."""

    percent: int  # of one CPU
    lift_after_s: float  # of online training time, if the steps are not done sooner


@dataclass(frozen=True)
class Limits:
    """Holds every limit on one task. With the defaults, the task runs unrestricted."""

    downlink: Shape = Shape(0)
    uplink: Shape = Shape(0)
    by_tc: bool = False
    setup_s: float = 0.0
    training_s: float = 0.0
    quota: Quota | None = None
    outages: Outages = Outages()
    online_budget_s: float = math.inf
    memory_bytes: int | None = None  # beyond what the idle worker holds
    slowdown: float = 0.0  # if not 0, training lasts this many times the ClientApp's CPU time
    seed: int = 0
    patience_s: float = 120  # for the untimed steps, beyond which a worker is given up
    bottlenecks: tuple[SharedLink, ...] = ()  # outermost first, and only under tc
    observes: bool = False  # whether the result is to hold the transfers' progress and TCP's counters

    def for_server(self) -> PeerLink:
        return PeerLink(self.downlink, self.uplink, self.bottlenecks, is_shared=bool(self.bottlenecks))

    def for_worker(self) -> rig_pb2.Pace:
        return rig_pb2.Pace(
            uplink=shape_to_message(self.uplink),
            downlink=shape_to_message(replace(self.downlink, rates=None)),
            by_tc=self.by_tc,
            is_shared=bool(self.bottlenecks),
            observes=self.observes,
            setup_s=self.setup_s,
            training_s=self.training_s,
            slowdown=self.slowdown,
            seed=self.seed,
            outages=[
                rig_pb2.Span(leaves_s=leaves, returns_s=returns) for leaves, returns in self.outages.spans
            ],
        )
