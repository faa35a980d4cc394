"""Builds the tc commands that shape one side's outgoing traffic. Building them needs no privileges.

An HTB root only sorts packets. The control stream passes straight through, and each peer has a class
whose child does the shaping: a TBF for a rate, or a queue of no packets for an outage. HTB's own rates
are not used, since it passes 64 KB segments whole.
"""

from dataclasses import dataclass
from typing import Literal

from fedrig_core.links.rates import Rates

_ETHERNET_BYTES = 14
_TCP_IP_BYTES = 52  # with timestamps
_BURST_S = 0.004  # a transfer gets this much for free, and a late timer is forgiven as much
_QUEUE_S = 0.1
_MIN_QUEUE_BYTES = 512 * 1024
_USUAL_GSO_SEGMENTS = 65535  # the kernel's default
_TBF, _CUT, _NETEM = 0x1000, 0x2000, 0x3000  # handles, to which the class's number is added


@dataclass(frozen=True)
class Shape:
    """Gives the rate, latency and loss to impose on one direction of a link."""

    bytes_per_s: float  # of payload; 0 for no limit. With `rates` it is only typical, and sizes the chunks.
    latency_s: float = 0.0
    loss: float = 0.0
    rates: Rates | None = None  # by online time from the task's start
    from_transfer_start: bool = False  # `rates` count from the start of the transfer, its set-up included


@dataclass(frozen=True)
class SharedLink:
    """Names one queue that several devices' packets cross, and gives its payload rates."""

    key: str
    downlink_bytes_per_s: float  # 0 for no limit
    uplink_bytes_per_s: float


@dataclass(frozen=True)
class Interface:
    """Builds the tc and ip commands for one network interface."""

    name: str
    mtu: int

    def clear(self) -> list[str]:
        return [f"qdisc del dev {self.name} root"]

    def root(self, control_end: Literal["sport", "dport"], *control_ports: int) -> list[str]:
        return [
            f"qdisc add dev {self.name} root handle 1: htb",
            *(self._filter(1, f"{control_end} {port} 0xffff", "1:0") for port in control_ports),
        ]

    def add_peer(self, number: int, network: str) -> list[str]:
        unlimited = "htb rate 32gbit burst 8m cburst 8m quantum 65536"
        return [
            f"class add dev {self.name} parent 1: classid 1:{number:x} {unlimited}",
            self._filter(2, f"dst {network}", f"1:{number:x}"),
        ]

    def cut(self, number: int) -> list[str]:
        """Returns the command that drops all of a peer's packets, including those that are queued."""
        return [f"{self._child(number, _CUT)} pfifo limit 0"]

    def shape(self, number: int, shape: Shape) -> list[str]:
        if not shape.bytes_per_s:
            return [f"{self._child(number, _CUT)} pfifo limit 10000"]
        frame_bytes = self.mtu + _ETHERNET_BYTES
        wire_bytes_per_s = shape.bytes_per_s * frame_bytes / (self.mtu - _TCP_IP_BYTES)
        # tc rounds the burst to its clock's ticks, and drops any frame that is larger.
        burst = max(frame_bytes + 100, round(wire_bytes_per_s * _BURST_S))
        limit = max(_MIN_QUEUE_BYTES, round(wire_bytes_per_s * _QUEUE_S))
        tbf = f"tbf rate {max(80, round(wire_bytes_per_s * 8))}bit burst {burst} limit {limit}"
        if not (shape.latency_s or shape.loss):
            return [f"{self._child(number, _TBF)} {tbf}"]
        netem = f"netem limit 100000 delay {round(shape.latency_s * 1e6)}us loss {shape.loss * 100:.4f}%"
        return [
            f"{self._child(number, _NETEM)} {netem}",
            f"qdisc replace dev {self.name} parent {_NETEM + number:x}:1 handle {_TBF + number:x}: {tbf}",
        ]

    def offload(self, is_on: bool) -> list[str]:
        """Returns the `ip` command that lets new connections send 64 KB at once, or only one packet."""
        return [f"link set dev {self.name} gso_max_segs {_USUAL_GSO_SEGMENTS if is_on else 1}"]

    def _child(self, number: int, handle: int) -> str:
        return f"qdisc replace dev {self.name} parent 1:{number:x} handle {handle + number:x}:"

    def _filter(self, priority: int, match: str, flow: str) -> str:
        where = f"dev {self.name} parent 1: protocol ip prio {priority}"
        return f"filter add {where} u32 match ip {match} flowid {flow}"
