"""Gathers what both ends saw of one task's transfers: when their bytes arrived, and what TCP counted."""

import math
from collections.abc import Sequence

from fedrig_core.net.arrivals import Arrivals, Point, believable
from fedrig_core.net.rig_pb2 import Finished
from fedrig_core.net.sockets import Address, TcpCounters, TcpWatch, abort, connections_to


class Observer:
    """Watches the server's end of a task's connections, and joins that with the worker's account."""

    def __init__(self, download_bytes: int) -> None:
        self.upload = Arrivals()
        self._download_bytes = download_bytes
        self._peers: set[Address] = set()
        self._watch = TcpWatch()

    def add_connection(self, peer: str) -> None:
        host, _, port = peer.partition(":")[2].rpartition(":")  # from "ipv4:172.18.0.5:43210"
        self._peers.add((host, int(port)))

    def read_counters(self) -> None:
        """Call it before the worker is told anything that makes it close its connection."""
        self._watch.read(connections_to(self._peers))

    def abort_connections(self) -> None:
        """Closes the server's ends, since the link may have lost the worker's resets."""
        abort(connections_to(self._peers))

    def download_progress(self, account: Finished | None, phase_ends_s: Sequence[float]) -> list[Point]:
        told = zip(account.arrival_times_s, account.arrived_bytes, strict=False) if account else ()
        end_s = phase_ends_s[0]
        if len(phase_ends_s) == 1:
            return believable(told, end_s, self._download_bytes)
        # The worker's clock may differ a little, and the server's has the say on when a download ended.
        points = believable(told, math.nextafter(end_s, 0.0), self._download_bytes - 1)
        return [*points, (end_s, self._download_bytes)]

    def upload_progress(self, phase_ends_s: Sequence[float]) -> list[Point]:
        return believable(self.upload.points, phase_ends_s[-1], math.inf)

    def counters(self, account: Finished | None) -> TcpCounters | None:
        own = self._watch.total
        if account is None or not account.HasField("tcp"):
            return own
        return TcpCounters.from_message(account.tcp) + (own or TcpCounters())
