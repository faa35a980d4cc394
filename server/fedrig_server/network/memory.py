"""Limits the memory that one task may use on its worker."""

import asyncio

from fedrig_core.net.rig_pb2 import Finished
from fedrig_server.quotas.client import QuotaClient, QuotaError

_TRANSFER_BUFFER_BYTES = 8_000_000  # the worker's own, beside its copy of the download
_PAGE_BYTES = 2**16  # the kernel rounds a limit to whole pages, and none are larger


class MemoryLimit:
    """Sets a limit on top of what the idle worker holds, and checks that its cgroup really had it."""

    def __init__(self, device_bytes: int | None, download_bytes: int) -> None:
        self.is_known = asyncio.Event()
        self._allowance = (
            None if device_bytes is None else device_bytes + download_bytes + _TRANSFER_BUFFER_BYTES
        )
        self._limit_bytes: int | None = None

    def set_idle_bytes(self, idle_bytes: int) -> None:
        if self._allowance is not None:
            self._limit_bytes = (idle_bytes + self._allowance) // _PAGE_BYTES * _PAGE_BYTES
        self.is_known.set()

    async def impose(self, quotas: QuotaClient | None, hostname: str) -> None:
        if quotas is not None and self._limit_bytes is not None:
            await quotas.set_memory(hostname, self._limit_bytes)

    async def lift(self, quotas: QuotaClient | None, hostname: str) -> None:
        if quotas is not None and self._limit_bytes is not None:
            await quotas.set_memory(hostname, None)

    def check(self, account: Finished) -> None:
        if self._limit_bytes not in (None, account.memory_limit_bytes):
            raise QuotaError(
                "Docker took a memory limit, but the worker's cgroup does not show it, or lets it swap"
            )
