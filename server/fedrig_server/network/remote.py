"""Represents one attached worker on the server."""

import asyncio
import time
from collections.abc import Callable
from typing import Final

from fedrig_core.net.rig_pb2 import FromWorker, Health, Hello, ToWorker
from fedrig_core.net.shaper import Shaper
from fedrig_core.net.tc_commands import Shape
from fedrig_core.record.events import WorkerHealth
from fedrig_server.security.certificates import Holder

_DYING_S = 5.0
_SENSORS: Final = ("temperature_c", "throttled", "under_voltage")


class RemoteWorker:
    """Sends orders to one worker, shapes the link to it, and keeps its latest health readings."""

    def __init__(
        self,
        number: int,
        hello: Hello,
        address: str,
        holder: Holder | None,
        dismiss: "Callable[[RemoteWorker, str], None]",
    ) -> None:
        self.holder = holder  # of its certificate
        self.board = holder.name if holder is not None and holder.role == "board" else None
        self._dismiss = dismiss
        self.number = number
        self.hello = hello
        self.address = address
        self.outbox: asyncio.Queue[ToWorker] = asyncio.Queue()
        self.is_attached = True
        self.is_ready = self.is_busy = False
        self.health: WorkerHealth | None = None
        # The running turn gets each message from the worker, and None if the worker is lost.
        self.listener: Callable[[FromWorker | None], None] | None = None
        self._is_online = True
        self._shaping: tuple[Shaper, Shape] | None = None
        self._link_lock = asyncio.Lock()
        self._last_health: tuple[float, float] | None = None

    def send(self, order: ToWorker) -> None:
        self.outbox.put_nowait(order)

    def dismiss(self, reason: str) -> None:
        """End its stream, and tell both sides why. It may attach again."""
        self._dismiss(self, reason)

    async def is_lost_soon(self) -> bool:
        """Docker may refuse a limit for a container that has died before its stream is seen to end."""
        give_up_s = time.monotonic() + _DYING_S
        while self.is_attached and time.monotonic() < give_up_s:  # noqa: ASYNC110 (rare, and brief)
            await asyncio.sleep(0.05)
        return not self.is_attached

    def note_health(self, health: Health) -> None:
        now_s = time.monotonic()
        if not (abs(health.cpu_s) < 1e12 and abs(health.temperature_c) < 1e3):  # NaN too, which JSON lacks
            return
        if self._last_health is not None and now_s > self._last_health[0]:
            then_s, cpu_then_s = self._last_health
            cpu_share = round((health.cpu_s - cpu_then_s) / (now_s - then_s), 4)
            sensors = {name: getattr(health, name) for name in _SENSORS if health.HasField(name)}
            self.health = WorkerHealth(self.number, cpu_share, health.resident_bytes, self.board, **sensors)
        self._last_health = now_s, health.cpu_s

    async def shape_downlink(self, shaper: Shaper | None, shape: Shape) -> None:
        """Bring the server's side up for a new task. The offer that follows does so for the worker's."""
        async with self._link_lock:
            self._shaping, self._is_online = None if shaper is None else (shaper, shape), True
            await self._apply()

    async def set_online(self, is_online: bool) -> None:
        async with self._link_lock:
            if is_online == self._is_online:
                return
            self._is_online = is_online
            if not is_online:
                self.send(ToWorker(online=False))
            await self._apply()
            if is_online:  # only now: a handshake that met the cut would wait a second to try again
                self.send(ToWorker(online=True))

    async def _apply(self) -> None:
        if self._shaping is not None:
            (shaper, shape), network = self._shaping, f"{self.address}/32"
            await (shaper.shape(network, shape) if self._is_online else shaper.cut(network))
