"""Asks the quota helper to limit a worker's CPU or memory."""

import time
from typing import Any

import grpc

from fedrig_core.errors import FedrigError
from fedrig_core.net.rig_pb2 import MemoryRequest, QuotaReply, QuotaRequest
from fedrig_core.net.rig_pb2_grpc import QuotasStub
from fedrig_core.net.transfer import DIRECT_OPTIONS
from fedrig_server.clock_jumps import JUMP_S

_TIMEOUT_S = 15


class QuotaError(FedrigError):
    """Says that the quota helper did not answer, or could not set a limit."""


class QuotaClient:
    """Calls the quota helper. It must be made and used on the Grid's event loop."""

    def __init__(self, address: str) -> None:
        options = (*DIRECT_OPTIONS, ("grpc.dns_min_time_between_resolutions_ms", 1000))
        self._channel = grpc.aio.insecure_channel(address, options)
        self._stub = QuotasStub(self._channel)
        self.delay_s = 0.0  # how long a quota may take to come into force, as the helper has told
        self._unsettled: set[str] = set()

    async def set(self, hostname: str, percent: int | None) -> None:
        """Sets a worker's CPU quota, or lifts it if `percent` is None."""
        reply = await self._ask(self._stub.Set, QuotaRequest(hostname=hostname, percent=percent))
        if reply.delay_s:
            self.delay_s = reply.delay_s
            self._unsettled.add(hostname)

    async def settle(self, hostname: str) -> bool:
        """Waits until the worker's latest quota is in force, and returns False if that takes too long."""
        if hostname in self._unsettled:
            self._unsettled.remove(hostname)
            try:
                await self._ask(self._stub.Settle, QuotaRequest(hostname=hostname))
            except QuotaError:
                return False
        return True

    async def set_memory(self, hostname: str, limit_bytes: int | None) -> None:
        """Sets a worker's memory limit, or lifts it if `limit_bytes` is None."""
        await self._ask(self._stub.SetMemory, MemoryRequest(hostname=hostname, limit_bytes=limit_bytes))

    async def lift(self, hostname: str) -> None:
        """Lifts both of a worker's limits."""
        await self.set(hostname, None)
        await self.set_memory(hostname, None)

    async def _ask(self, method: Any, request: QuotaRequest | MemoryRequest) -> QuotaReply:
        began_s = time.monotonic()
        try:
            reply: QuotaReply = await method(request, timeout=_TIMEOUT_S, wait_for_ready=True)
        except grpc.aio.AioRpcError as error:
            if time.monotonic() - began_s > _TIMEOUT_S + JUMP_S:  # so late that the machine has slept
                return await self._ask(method, request)
            is_silent = error.code() in (grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.UNAVAILABLE)
            reason = "does not answer" if is_silent else f"says that {error.details()}"
            raise QuotaError(f"the quota helper {reason}") from error
        return reply

    async def close(self) -> None:
        await self._channel.close()
