"""Manages the worker's end of a device's link to the server."""

import asyncio
from collections.abc import Callable

import grpc

from fedrig_core.links.rates import Rates
from fedrig_core.net.identity import Identity, open_channel
from fedrig_core.net.iproute import TcError
from fedrig_core.net.rig_pb2 import Chunk, LinkReady, LinkSetup
from fedrig_core.net.rig_pb2_grpc import TransferStub
from fedrig_core.net.shaper import NOT_ASKED, PeerLink, Shaper
from fedrig_core.net.sockets import TcpWatch, abort, connections_to
from fedrig_core.net.transfer import DIRECT_OPTIONS, PATIENT_OPTIONS

EVERYWHERE = "0.0.0.0/0"
Stream = grpc.aio.StreamStreamCall[Chunk, Chunk]

_TRIAL_S = 3
_NOTHING_ARRIVES = "diverted packets never arrive, as happens unless net.ipv4.conf.*.rp_filter is 0"


class Uplink:
    """Shapes a device's link, cuts it during outages, and opens the connections that run over it."""

    def __init__(self, server: tuple[str, int], shaper: Shaper | None, identity: Identity | None) -> None:
        self._identity = identity
        self.online = asyncio.Event()
        self._server = server
        self._shaper = shaper
        self._link: PeerLink | None = None  # None unless tc is in use
        self._watch: TcpWatch | None = None
        self._channel: grpc.aio.Channel | None = None
        self._closing: set[asyncio.Task[None]] = set()

    async def set_up(self, setup: LinkSetup) -> LinkReady:
        """Prepares what the run's links need, and tries it with a real connection."""
        if (shaper := self._shaper) is None:
            return LinkReady(problem=NOT_ASKED)
        await shaper.pin_congestion_control(self._server[0], setup.congestion_control)
        try:
            await (shaper.open_inbound(delays=True) if setup.delays else shaper.close_inbound())
            async with shaper.diverting(EVERYWHERE):
                problem = await self._try_connection() if setup.tries_a_connection else ""
        except TcError as error:
            problem = str(error)
        if problem or shaper.inbound is None:
            return LinkReady(problem=problem)
        return LinkReady(delay=shaper.inbound.delay, lacks_priority=not shaper.inbound.is_punctual)

    async def configure(self, link: PeerLink | None, watch: TcpWatch | None) -> None:
        """Brings the link up for a new task. `watch` reads each of its connections before it closes."""
        self._link, self._watch = link, watch
        await self.set_online(True)

    async def set_online(self, is_online: bool) -> None:
        if not is_online:
            self.online.clear()
            self.disconnect()
        if self._shaper and self._link:
            await (self._shaper.shape(EVERYWHERE, self._link) if is_online else self._shaper.cut(EVERYWHERE))
        if is_online:
            self.online.set()

    def follow(self, rates: Rates, now_s: Callable[[], float]) -> None:
        """Has tc follow `rates` until the connection closes."""
        if self._shaper is not None:
            self._shaper.follow(EVERYWHERE, self._server[0], rates, now_s)

    def connect(self) -> Stream:
        """Opens a fresh connection, since TCP's back-off on an old one could double an outage."""
        self.disconnect()
        self._channel = open_channel(*self._server, (*DIRECT_OPTIONS, *PATIENT_OPTIONS), self._identity)
        stream: Stream = TransferStub(self._channel).Exchange()
        return stream

    def disconnect(self) -> None:
        if self._channel is None:
            return
        if self._watch is not None:
            self._watch.read(connections_to({self._server}))
        if self._link:
            abort(connections_to({self._server}))
        # Closing can take many seconds on a cut link, so nobody waits for it.
        closing = asyncio.create_task(self._channel.close())
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)
        self._channel = None
        if self._shaper is not None:
            self._shaper.unfollow(EVERYWHERE, self._server[0])

    async def _try_connection(self) -> str:
        try:
            _, writer = await asyncio.wait_for(asyncio.open_connection(*self._server), _TRIAL_S)
        except OSError:  # which a timeout is too
            return _NOTHING_ARRIVES
        writer.close()
        return ""
