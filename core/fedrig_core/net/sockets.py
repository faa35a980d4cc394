"""Finds the sockets behind gRPC's connections, which gRPC does not hand out, and reads what TCP counted."""

import os
import socket
import struct
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from fedrig_core.net import rig_pb2

Address = tuple[str, int]

# From Linux's struct tcp_info: total_retrans, min_rtt, data_segs_out and dsack_dups.
_TCP_INFO = struct.Struct("100xI44xI4xI56xI")
_NO_ROUND_TRIP = 2**32 - 1
_NAME_BYTES = 16


@dataclass(frozen=True)
class TcpCounters:
    """Holds what TCP counted on a task's connections."""

    min_round_trip_s: float | None = None  # None if no round trip was timed
    sent_packets: int = 0  # those with data, in both directions
    lost_packets: int = 0  # retransmissions, less those that proved spurious
    congestion_controls: frozenset[str] = frozenset()

    def __add__(self, other: "TcpCounters") -> "TcpCounters":
        return TcpCounters(
            min(filter(None, (self.min_round_trip_s, other.min_round_trip_s)), default=None),
            self.sent_packets + other.sent_packets,
            self.lost_packets + other.lost_packets,
            self.congestion_controls | other.congestion_controls,
        )

    def to_message(self) -> rig_pb2.TcpCounters:
        return rig_pb2.TcpCounters(
            min_round_trip_s=self.min_round_trip_s or 0.0,
            sent_packets=self.sent_packets,
            lost_packets=self.lost_packets,
            congestion_controls=self.congestion_controls,
        )

    @classmethod
    def from_message(cls, told: rig_pb2.TcpCounters) -> "TcpCounters":
        """Returns a worker's counters, without any that cannot be true."""
        names = (each for each in told.congestion_controls[:2] if each.isidentifier())
        return cls(
            told.min_round_trip_s if 0 < told.min_round_trip_s < _NO_ROUND_TRIP / 1e6 else None,
            told.sent_packets,
            min(told.lost_packets, told.sent_packets),
            frozenset(each[:_NAME_BYTES] for each in names),
        )


class TcpWatch:
    """Remembers the latest counters of each of a task's connections, which are lost when it closes."""

    def __init__(self) -> None:
        self._latest: dict[tuple[int, int], TcpCounters] = {}

    def read(self, connections: Iterable[socket.socket]) -> None:
        for each in connections:
            with suppress(OSError, struct.error):  # it has just closed, or the kernel counts less
                info = each.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
                repeated, round_trip_us, sent, spurious = _TCP_INFO.unpack(info)
                name = each.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, _NAME_BYTES)
                self._latest[each.getsockname()[1], each.getpeername()[1]] = TcpCounters(
                    None if round_trip_us == _NO_ROUND_TRIP else round_trip_us / 1e6,
                    sent,
                    max(0, repeated - spurious),
                    frozenset([name.partition(b"\0")[0].decode()]),
                )

    @property
    def total(self) -> TcpCounters | None:
        return sum(self._latest.values(), TcpCounters()) if self._latest else None


def connections_to(peers: Collection[Address]) -> Iterator[socket.socket]:
    """Yields a copy of each of this process's sockets to one of `peers`. Only Linux lists them."""
    try:
        descriptors = os.listdir("/proc/self/fd")  # noqa: PTH208 (this is on the clock, and Path is slow)
    except OSError:
        return
    for name in descriptors:
        with suppress(OSError):
            if not os.readlink(f"/proc/self/fd/{name}").startswith("socket:"):  # noqa: PTH115
                continue
            with socket.socket(fileno=os.dup(int(name))) as copy:
                if copy.family in (socket.AF_INET, socket.AF_INET6):
                    host, port = copy.getpeername()[:2]
                    if (host.removeprefix("::ffff:"), port) in peers:
                        yield copy


def abort(connections: Iterable[socket.socket]) -> None:
    """Resets connections, whose unsent bytes would crowd the link long after an ordinary close."""
    for each in connections:
        with suppress(OSError):
            each.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            each.shutdown(socket.SHUT_RDWR)
