"""Sends a task's download or upload in chunks, and carries on where an outage cut it."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass

from fedrig_core.devices.outages import Outages
from fedrig_core.links.rates import Rates
from fedrig_core.net.rig_pb2 import Chunk
from fedrig_core.net.tc_commands import Shape, burst_bytes
from fedrig_core.net.wire import slices

Follow = Callable[[Rates, Callable[[], float]], None]  # has tc follow these rates, by this clock

MAX_CHUNK_BYTES, MIN_CHUNK_BYTES = 256 * 1024, 1024
_CHUNK_S = 0.04  # an outage loses the chunk that is under way, so chunks are short in time
_BURST_MATTERS_BYTES = 64_000  # TBF lets a first frame through at once, which is much of a smaller transfer
_STEPS_MATTER_S = 0.2

# A paused device is silent for as long as its trace says, and no timer may take that for death.
PATIENT_OPTIONS = (
    ("grpc.http2.ping_timeout_ms", 2**31 - 1),
    ("grpc.http2.max_ping_strikes", 0),
    ("grpc.keepalive_timeout_ms", 900_000),  # or a server gives up on bytes that a dead link holds for 20 s
)
KEEPALIVE_OPTIONS = (
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 30_000),
    ("grpc.http2.ping_timeout_ms", 30_000),  # or a frozen peer is given a minute
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.max_ping_strikes", 0),
)
# Each channel gets a connection of its own, straight to its peer.
DIRECT_OPTIONS = (("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0))


@dataclass(frozen=True)
class TaskClock:
    """Measures wall time from a task's start signal, and waits out the task's outages."""

    origin_s: float
    outages: Outages

    def now_s(self) -> float:
        return time.perf_counter() - self.origin_s

    def online_s(self) -> float:
        return self.outages.online_s(self.now_s())

    def remaining_s(self, since_s: float, online_s: float) -> float:
        """Returns how long until the device has been online for `online_s` after `since_s`."""
        return self.outages.finish_s(since_s, online_s) - self.now_s()

    async def wait(self, since_s: float, online_s: float) -> None:
        if (remaining_s := self.remaining_s(since_s, online_s)) > 0:
            await asyncio.sleep(remaining_s)


@dataclass(frozen=True)
class Sender:
    """Cuts a transfer into chunks, and paces them unless tc does."""

    values: Sequence[memoryview]
    shape: Shape
    by_tc: bool  # otherwise the sender keeps to the rate itself
    setup_s: float

    async def chunks(
        self, clock: TaskClock, since_s: float, offset: int, follow: Follow
    ) -> AsyncIterator[Chunk]:
        """Yields the chunks from byte `offset` on, of a transfer that began at `since_s`."""
        await clock.wait(since_s, self.setup_s)
        total, rate = sum(map(len, self.values)), self.shape.bytes_per_s
        began_s = clock.outages.online_s(since_s)
        length_s = self._due_s(began_s, total) - self.setup_s
        if self.shape.rates is not None and 0 < length_s < math.inf:
            rate = total / length_s  # which in a dip is far below the link's mean
        # Computed rates hold all that TCP would add, and tc's steps are coarse beside a short transfer.
        by_tc = self.by_tc and not (self.shape.from_transfer_start and length_s < _STEPS_MATTER_S)
        if offset >= total:
            yield Chunk(last=True)
        elif by_tc and self.shape.rates is not None:
            origin_s = began_s if self.shape.from_transfer_start else 0.0
            follow(self.shape.rates, lambda: clock.online_s() - origin_s)
        is_ours_to_slow = not by_tc or total < _BURST_MATTERS_BYTES
        # A timer is good to a millisecond, so a shorter transfer is nearer its time without one.
        is_paced = is_ours_to_slow and length_s > 1e-3
        size = int(rate * _CHUNK_S) if rate else MAX_CHUNK_BYTES
        for piece in slices(self.values, offset, max(MIN_CHUNK_BYTES, min(size, MAX_CHUNK_BYTES))):
            offset += len(piece)
            if is_paced:
                left_to_tc = max(0, len(piece) - burst_bytes(rate)) if by_tc else 0
                await clock.wait(since_s, self._due_s(began_s, offset - left_to_tc))
            yield Chunk(data=bytes(piece), last=offset == total)

    def _due_s(self, began_s: float, size_bytes: int) -> float:
        """Returns the online time that so many bytes take, of a transfer that began at that online time."""
        rates, rate = self.shape.rates, self.shape.bytes_per_s
        if rates is None:
            return self.setup_s + (size_bytes / rate if rate else 0.0)
        if self.shape.from_transfer_start:
            return rates.time_for(size_bytes)
        return rates.finish_s(began_s + self.setup_s, size_bytes) - began_s
