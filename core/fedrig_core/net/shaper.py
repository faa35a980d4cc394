"""Runs tc to limit or cut the traffic from this network namespace to each peer."""

import asyncio
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import Literal

import psutil

from fedrig_core.errors import FedrigError
from fedrig_core.net.tc_commands import Interface, Shape

_UNUSED_NETWORK = "192.0.2.1/32"  # reserved for documentation, so a trial class never sees a packet
_THREADS = 4
NOT_ASKED = "that takes containers, as --on docker has"


class TcError(FedrigError):
    """Says that `tc` or `ip` could not be run, or refused a command."""


def interface_toward(address: str) -> Interface:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((address, 9))  # sends nothing: it only asks the routing table
        own_address = probe.getsockname()[0]
    name = next(
        name for name, all in psutil.net_if_addrs().items() if any(a.address == own_address for a in all)
    )
    return Interface(name, psutil.net_if_stats()[name].mtu)


class Shaper:
    """Shapes one interface's outgoing traffic to each peer, named by a network such as 172.18.0.5/32."""

    def __init__(
        self, interface: Interface, control_end: Literal["sport", "dport"], *control_ports: int
    ) -> None:
        self._interface = interface
        self._root = interface.root(control_end, *control_ports)
        self._numbers: dict[str, int] = {}
        self._is_offloading = True
        self.shaping_problem = self.netem_problem = "it has not been tried"

    async def install(self) -> None:
        """Installs the root qdisc, and tries the others, since a kernel may lack them."""
        await self.remove()
        try:
            await _run(self._root)
            await self.shape(_UNUSED_NETWORK, Shape(1e6))
        except TcError as error:
            self.shaping_problem = self.netem_problem = str(error)
            await self.remove()
            return
        self.shaping_problem = self.netem_problem = ""
        try:
            await self._replace_qdiscs(_UNUSED_NETWORK, Shape(1e6, latency_s=0.01, loss=0.01))
        except TcError as error:
            self.netem_problem = str(error)

    async def shape(self, network: str, shape: Shape) -> None:
        """Applies `shape` to a peer's traffic, and drops whatever an earlier task left queued."""
        if shape.loss and self._is_offloading:  # netem would lose each 64 KB as one, in rare, long bursts
            await _run(self._interface.offload(is_on=False), "ip")
            self._is_offloading = False
        await self._replace_qdiscs(network, shape)

    async def _replace_qdiscs(self, network: str, shape: Shape) -> None:
        commands, number = self._class_for(network)
        await _run([*commands, *self._interface.cut(number), *self._interface.shape(number, shape)])

    async def cut(self, network: str) -> None:
        commands, number = self._class_for(network)
        await _run([*commands, *self._interface.cut(number)])

    async def remove(self) -> None:
        self._numbers.clear()
        with suppress(TcError):  # there may be nothing to remove
            await _run(self._interface.clear())
        if not self._is_offloading:
            self._is_offloading = True
            with suppress(TcError):  # the interface may be gone
                await _run(self._interface.offload(is_on=True), "ip")

    def _class_for(self, network: str) -> tuple[list[str], int]:
        if network in self._numbers:
            return [], self._numbers[network]
        number = self._numbers[network] = len(self._numbers) + 1
        return self._interface.add_peer(number, network), number


@cache
def _threads() -> ThreadPoolExecutor:
    """Returns a pool whose threads have all started. Otherwise it would grow all through a long run."""
    pool, together = ThreadPoolExecutor(_THREADS, "tc"), threading.Barrier(_THREADS)
    for _ in range(_THREADS):
        pool.submit(together.wait)
    return pool


async def _run(commands: list[str], program: Literal["tc", "ip"] = "tc") -> None:
    script = "".join(f"{command}\n" for command in commands)
    run = partial(subprocess.run, [program, "-batch", "-"], input=script, capture_output=True, text=True)
    running = asyncio.get_running_loop().run_in_executor(_threads(), run)
    try:
        done = await asyncio.shield(running)
    except OSError as error:
        raise TcError(f"{program} cannot be run ({error.strerror})") from error
    except asyncio.CancelledError:
        await asyncio.wait([running])  # or this command could land after the next one
        raise
    if done.returncode:
        raise TcError(f"{program} says: {' '.join(done.stderr.split())}")
