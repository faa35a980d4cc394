"""Asks the quota helper to limit a worker's CPU or memory."""

import time
from typing import Any

import grpc

from fedrig_core.errors import FedrigError
from fedrig_core.net.rig_pb2 import MemoryRequest, QuotaRequest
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

    async def set(self, hostname: str, percent: int | None) -> None:
        """Sets a worker's CPU quota, or lifts it if `percent` is None."""
        await self._ask(self._stub.Set, QuotaRequest(hostname=hostname, percent=percent))

    async def set_memory(self, hostname: str, limit_bytes: int | None) -> None:
        """Sets a worker's memory limit, or lifts it if `limit_bytes` is None."""
        await self._ask(self._stub.SetMemory, MemoryRequest(hostname=hostname, limit_bytes=limit_bytes))

    async def lift(self, hostname: str) -> None:
        """Lifts both of a worker's limits."""
        await self.set(hostname, None)
        await self.set_memory(hostname, None)

    async def _ask(self, method: Any, request: QuotaRequest | MemoryRequest) -> None:
        began_s = time.monotonic()
        try:
            await method(request, timeout=_TIMEOUT_S, wait_for_ready=True)
        except grpc.aio.AioRpcError as error:
            if time.monotonic() - began_s > _TIMEOUT_S + JUMP_S:  # so late that the machine has slept
                await self._ask(method, request)
                return
            is_silent = error.code() in (grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.UNAVAILABLE)
            reason = "does not answer" if is_silent else f"says that {error.details()}"
            raise QuotaError(f"the quota helper {reason}") from error

    async def close(self) -> None:
        await self._channel.close()
