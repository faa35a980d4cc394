"""Manages the worker's end of a device's link to the server."""

import asyncio
import os
import socket
import struct
from contextlib import suppress
from pathlib import Path

import grpc

from fedrig_core.net.identity import Identity, open_channel
from fedrig_core.net.rig_pb2 import Chunk
from fedrig_core.net.rig_pb2_grpc import TransferStub
from fedrig_core.net.shaper import Shaper
from fedrig_core.net.tc_commands import Shape
from fedrig_core.net.transfer import DIRECT_OPTIONS, PATIENT_OPTIONS

EVERYWHERE = "0.0.0.0/0"
Stream = grpc.aio.StreamStreamCall[Chunk, Chunk]


class Uplink:
    """Shapes a device's link, cuts it during outages, and opens the connections that run over it."""

    def __init__(self, server: tuple[str, int], shaper: Shaper | None, identity: Identity | None) -> None:
        self._identity = identity
        self.online = asyncio.Event()
        self._server = server
        self._shaper = shaper
        self._shape: Shape | None = None  # None unless tc is in use
        self._channel: grpc.aio.Channel | None = None
        self._closing: set[asyncio.Task[None]] = set()

    async def configure(self, shape: Shape | None) -> None:
        self._shape = shape
        await self.set_online(True)

    async def set_online(self, is_online: bool) -> None:
        if not is_online:
            self.online.clear()
            self.disconnect()
        if self._shaper and self._shape:
            await (self._shaper.shape(EVERYWHERE, self._shape) if is_online else self._shaper.cut(EVERYWHERE))
        if is_online:
            self.online.set()

    def connect(self) -> Stream:
        """Opens a fresh connection, since TCP's back-off on an old one could double an outage."""
        self.disconnect()
        self._channel = open_channel(*self._server, (*DIRECT_OPTIONS, *PATIENT_OPTIONS), self._identity)
        stream: Stream = TransferStub(self._channel).Exchange()
        return stream

    def disconnect(self) -> None:
        if self._channel is None:
            return
        if self._shape:
            _abort_connections(self._server)
        # Closing can take many seconds on a cut link, so nobody waits for it.
        closing = asyncio.create_task(self._channel.close())
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)
        self._channel = None


def _abort_connections(peer: tuple[str, int]) -> None:
    """Resets the connections to `peer`, whose unsent bytes would crowd the link long after the close.

    gRPC does not hand out its sockets, so they are found among the process's descriptors.
    """
    for entry in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            if not entry.is_socket():
                continue
            with socket.socket(fileno=os.dup(int(entry.name))) as copy:
                if copy.getpeername()[:2] in (peer, (f"::ffff:{peer[0]}", peer[1])):
                    copy.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    copy.shutdown(socket.SHUT_RDWR)
