"""Predicts how TCP holds back one of fedrig's transfers on a link with latency or loss."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

CongestionControl = Literal["cubic", "bbr"]
SEGMENT_BYTES = 1448
_FIRST_WINDOW_BYTES = 10 * SEGMENT_BYTES


class Path(NamedTuple):
    """What a connection meets on its way."""

    round_trip_s: float
    loss: float  # the share of packets, in each direction
    bytes_per_s: float  # the rate that the transfer would typically get, were it not for TCP
    congestion_control: CongestionControl


class Stretch(NamedTuple):
    """A part of a transfer: nothing arrives for `wait_s`, and then `size_bytes` do, no faster than this."""

    wait_s: float
    size_bytes: float
    max_bytes_per_s: float  # infinity where only the link limits it


def stretches(size_bytes: float, path: Path, draw: Callable[[], float]) -> list[Stretch]:
    """Returns a transfer on a new connection as its receiver sees it. `draw` gives numbers from 0 to 1."""
    found, wait_s, window_bytes = [], path.round_trip_s / 2, float(_FIRST_WINDOW_BYTES)
    while path.round_trip_s and size_bytes > window_bytes:
        found.append(Stretch(wait_s, window_bytes, window_bytes / path.round_trip_s))
        wait_s, size_bytes, window_bytes = 0.0, size_bytes - window_bytes, 2 * window_bytes
    return [*found, Stretch(wait_s, size_bytes, math.inf)]


def reconnection_s(path: Path) -> float:
    """Returns how long a device needs after an outage, before its transfer can start again."""
    return 2.5 * path.round_trip_s


def is_limited_by_loss(path: Path) -> bool:
    """Returns whether lost packets may keep a long transfer below the link's rate."""
    return path.loss > 0
