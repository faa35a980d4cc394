"""Finds the sockets behind gRPC's connections, which gRPC does not hand out, and reads what TCP counted."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TcpCounters:
    """Holds what TCP counted on a task's connections."""

    min_round_trip_s: float | None = None  # None if no round trip was timed
    sent_packets: int = 0  # those with data, in both directions
    lost_packets: int = 0  # retransmissions, less those that proved spurious
