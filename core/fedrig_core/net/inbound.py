"""Delays, loses and queues the packets that arrive from a peer, by leading them through a second device.

Qdiscs act only on packets that leave. So a filter sends those that arrive out through a device that hands
them back: a veth pair, with netem if need be, or else the delay line's TAP device. Doing this at the
receiver leaves the sender's TBF next to its socket, where a full queue slows TCP and drops nothing.
"""

import asyncio
import json
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from fedrig_core.net.class_tree import Chain, ClassTree
from fedrig_core.net.iproute import TcError, run, undo
from fedrig_core.net.tc_commands import Interface, PortEnd, Shape

# What carrying a byte of payload through delay lines costs, with its acknowledgements, on both ends together.
DELAY_LINE_BYTE_CPU_S = 6e-8
UNUSED_NETWORK = "192.0.2.1/32"  # reserved for documentation, so a trial class never sees a packet
_DEVICE, _FAR_END = "fedrig-in", "fedrig-back"
_LINE_ENDED = "The delay line has ended, so this link's packets no longer arrive."


class Inbound:
    """Gives each peer's arriving packets their latency, their loss and their turn on shared links."""

    def __init__(self, interface: Interface, on_failure: Callable[[TcError], None]) -> None:
        self._interface = interface
        self._device = replace(interface, name=_DEVICE)
        self._on_failure = on_failure
        self._tree = ClassTree(self._device, "src")
        self._diverted: set[str] = set()
        self._line: subprocess.Popen[bytes] | None = None
        self.delay = ""  # "netem" or "delay_line", if it can delay
        self.is_punctual = True

    async def open(self, delays: bool, control_end: PortEnd, *control_ports: int) -> None:
        """Makes the device, or raises `TcError` and leaves nothing behind."""
        await self.close()
        try:
            await run(self._interface.ingress(control_end, *control_ports))
            await self._open_device(delays)
            await self.apply(UNUSED_NETWORK, Shape(0), ())
            await self.bypass(UNUSED_NETWORK)
        except BaseException:
            await self.close()
            raise

    async def apply(self, network: str, shape: Shape, chain: Chain) -> None:
        """Leads a peer's packets through the device, and drops those that it still holds."""
        number = await self._tree.place(network, chain)
        by_netem = self.delay == "netem" and shape.is_delayed
        commands = self._device.cut(number)
        commands += self._device.netem(number, shape) if by_netem else self._device.queue(number)
        if network not in self._diverted:
            self._diverted.add(network)
            commands += self._interface.divert(self._tree.priority(network), network, _DEVICE)
        self._tell_line(network, shape)
        await run(commands)

    async def bypass(self, network: str) -> None:
        """Lets a peer's packets arrive directly."""
        if network in self._diverted:
            await self.cut(network)
            self._diverted.remove(network)
            await run(self._interface.undivert(self._tree.priority(network)))

    async def cut(self, network: str) -> None:
        if network in self._diverted:
            self._tell_line(network, Shape(0, loss=1.0))
            await run(self._device.cut(self._tree.current[network]))

    async def close(self) -> None:
        if (line := self._line) is not None:
            self._line = None
            assert line.stdout is not None
            asyncio.get_running_loop().remove_reader(line.stdout)
            with suppress(BrokenPipeError), line:
                line.kill()
        await undo(self._interface.clear("ingress"))
        await self._delete_device()

    async def _open_device(self, delays: bool) -> None:
        try:
            await run([f"link add {_DEVICE} type veth peer name {_FAR_END}"], "ip")
            await self._bring_up(_FAR_END, _DEVICE)
            if delays:
                number = await self._tree.place(UNUSED_NETWORK, ())
                await run(self._device.netem(number, Shape(0, latency_s=0.01, loss=0.01)))
                self.delay = "netem"
        except TcError as error:
            await self._delete_device()
            if problem := await self._start_line():
                raise TcError(
                    f"{'netem' if delays else 'veth'} is missing ({error}), and {problem}"
                ) from error
            await self._bring_up(_DEVICE)
            self.delay = "delay_line"

    async def _bring_up(self, receiver: str, *others: str) -> None:
        """`receiver` is where the frames come back. It takes only those with its own hardware address."""
        settings = f"mtu {self._interface.mtu} txqueuelen 10000 up"
        commands = [f"link set dev {receiver} address {self._interface.mac}"]
        await run(commands + [f"link set dev {name} {settings}" for name in (receiver, *others)], "ip")
        await run(self._device.root("sport"))

    async def _delete_device(self) -> None:
        self._tree, self._diverted = ClassTree(self._device, "src"), set()
        if _DEVICE in dict(socket.if_nameindex()).values():
            await undo([f"link del {_DEVICE}"], "ip")

    async def _start_line(self) -> str:
        """Returns what kept the delay line from starting, or else ""."""
        script = Path(__file__).with_name("delay_line.py")
        command = sys.executable, "-I", "-S", str(script), _DEVICE
        # In a session of its own, Ctrl-C does not reach it. It ends with this process, when its pipe closes.
        self._line = line = subprocess.Popen(  # noqa: ASYNC220 (once, and off the clock)
            command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        assert line.stdout is not None
        said = json.loads(await asyncio.to_thread(line.stdout.readline) or "{}")
        if problem := said.get("problem", "the delay line did not start"):
            return str(problem)
        self.is_punctual = said["has_priority"]
        asyncio.get_running_loop().add_reader(line.stdout, self._on_line_ended, line.stdout.fileno())
        return ""

    def _on_line_ended(self, pipe: int) -> None:
        asyncio.get_running_loop().remove_reader(pipe)
        self._on_failure(TcError(_LINE_ENDED))

    def _tell_line(self, network: str, shape: Shape) -> None:
        if self._line is not None:
            assert self._line.stdin is not None
            try:
                self._line.stdin.write(
                    f"{network.partition('/')[0]} {shape.latency_s} {shape.loss}\n".encode()
                )
            except BrokenPipeError as error:
                raise TcError(_LINE_ENDED) from error
