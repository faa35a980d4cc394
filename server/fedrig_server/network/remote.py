"""Represents one attached worker on the server."""

import asyncio
import time
from collections.abc import Callable
from typing import Final

from fedrig_core.links.rates import Rates
from fedrig_core.net.rig_pb2 import FromWorker, Health, Hello, LinkReady, LinkSetup, ToWorker
from fedrig_core.net.shaper import PeerLink, Shaper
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
        self._network = f"{address}/32"
        self.outbox: asyncio.Queue[ToWorker] = asyncio.Queue()
        self.is_attached = True
        self.is_ready = self.is_busy = False
        self.has_answered_welcome = asyncio.Event()  # also set if it is lost
        self.health: WorkerHealth | None = None
        # The running turn gets each message from the worker, and None if the worker is lost.
        self.listener: Callable[[FromWorker | None], None] | None = None
        self._is_online = True
        self._shaping: tuple[Shaper, PeerLink] | None = None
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

    async def set_up_link(self, shaper: Shaper, setup: LinkSetup, patience_s: float) -> LinkReady:
        """Prepares both ends for the run's links, and returns the worker's answer. A lost one has none."""
        answer: asyncio.Future[LinkReady] = asyncio.get_running_loop().create_future()

        def listen(message: FromWorker | None) -> None:
            if answer.done():
                return
            if message is None or message.HasField("failure"):
                answer.set_result(LinkReady(problem=message.failure if message else ""))
            elif message.HasField("link_ready"):
                answer.set_result(message.link_ready)

        await self.shape_link(shaper, PeerLink(Shape(0)))  # an earlier worker may have left this address cut
        await shaper.pin_congestion_control(self.address, setup.congestion_control)
        async with shaper.diverting(self._network):
            self.listener = listen
            self.send(ToWorker(link_setup=setup))
            if self.is_attached and not (await asyncio.wait([answer], timeout=patience_s))[0]:
                self.dismiss(f"it has not answered for {patience_s:g} s")
            self.listener = None
        return answer.result() if answer.done() else LinkReady()

    async def shape_link(self, shaper: Shaper | None, link: PeerLink) -> None:
        """Bring the server's side up for a new task. The offer that follows does so for the worker's."""
        async with self._link_lock:
            self._shaping, self._is_online = None if shaper is None else (shaper, link), True
            await self._apply()

    async def clear_queues(self) -> None:
        """Drops what a stopped task has left queued, which would take other devices' share of a link."""
        async with self._link_lock:
            await self._apply()

    def follow(self, rates: Rates, now_s: Callable[[], float]) -> None:
        if self._shaping is not None:
            self._shaping[0].follow(self._network, self.address, rates, now_s)

    def stop_following(self) -> None:
        if self._shaping is not None:
            self._shaping[0].stop_following(self._network)

    def unfollow(self) -> None:
        if self._shaping is not None:
            self._shaping[0].unfollow(self._network, self.address)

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
            shaper, link = self._shaping
            await (shaper.shape(self._network, link) if self._is_online else shaper.cut(self._network))
