"""Defines the keys of an experiment's `[bottlenecks.NAME]` tables. `docs/networks.md` explains them."""

from fedrig_core.experiment.ranges import Count, Positive
from fedrig_core.userfiles import Table


class Bottleneck(Table):
    """Describes a kind of link that several devices share, such as an access point or the server's own."""

    devices: Count | None = None  # each run of so many devices, by number, has one; None: all share one
    downlink_mbps: Positive | None = None  # None for no limit
    uplink_mbps: Positive | None = None

    def group_of(self, device: int) -> int:
        return device // self.devices if self.devices else 0
