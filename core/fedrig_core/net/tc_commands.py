"""Builds the tc and ip commands that shape an interface's traffic. Building them needs no privileges.

An HTB root sorts packets. The control stream passes straight through, and each peer has a class whose
child does the shaping: a TBF for a rate, or a queue of no packets for an outage. HTB's own rates serve
only for shared links, since it passes 64 KB segments whole.
"""

from dataclasses import dataclass
from typing import Literal

from fedrig_core.links.rates import Rates

PortEnd = Literal["sport", "dport"]
AddressEnd = Literal["src", "dst"]

NUDGE_PORT = 9  # a datagram to this port makes the qdiscs run, and is dropped by them
OPEN_BYTES_PER_S = 1e9  # of a link that follows rates, while it carries no transfer
_ETHERNET_BYTES = 14
_TCP_IP_BYTES = 52  # with timestamps
_BURST_S = 0.004  # a transfer gets this much for free, and a late timer is forgiven as much
_QUEUE_S = 0.1
_MIN_QUEUE_BYTES = 512 * 1024
_DEEP_QUEUE_PACKETS = 100_000  # more than TCP's largest window
_USUAL_GSO_SEGMENTS = 65535  # the kernel's default
_TBF, _FIFO, _OTHER = 0x1000, 0x2000, 0x3000  # handles, to which the class's number is added
_NUDGE_CLASS = 0xFFF
_UNLIMITED = "htb rate 32gbit burst 8m cburst 8m quantum 65536"
_BORROWING = "htb rate 8bit burst 1"  # HTB would grant a class its own rate whatever its parent's


@dataclass(frozen=True)
class Shape:
    """Gives the rate, latency and loss to impose on one direction of a link."""

    bytes_per_s: float  # of payload; 0 for no limit. With `rates` it is only typical.
    latency_s: float = 0.0
    loss: float = 0.0
    rates: Rates | None = None  # by online time from the task's start
    from_transfer_start: bool = False  # `rates` count from the start of the transfer, its set-up included

    @property
    def is_delayed(self) -> bool:
        return bool(self.latency_s or self.loss)


@dataclass(frozen=True)
class SharedLink:
    """Names one queue that several devices' packets cross, and gives its payload rates."""

    key: str
    downlink_bytes_per_s: float  # 0 for no limit
    uplink_bytes_per_s: float


@dataclass(frozen=True)
class Bucket:
    """Holds a TBF's settings, which count whole frames."""

    bytes_per_s: float
    burst_bytes: int
    queue_bytes: int


def burst_bytes(bytes_per_s: float, frame_bytes: int = 1514) -> int:
    """Returns how much an idle TBF of that rate lets through at once."""
    # tc rounds the burst to its clock's ticks, and drops any frame that is larger.
    return max(frame_bytes + 100, round(bytes_per_s * _BURST_S))


@dataclass(frozen=True)
class Interface:
    """Builds the tc and ip commands for one network interface."""

    name: str
    mtu: int
    mac: str = ""

    @property
    def frame_bytes(self) -> int:
        return self.mtu + _ETHERNET_BYTES

    def on_the_wire(self, payload_bytes: float) -> float:
        return payload_bytes * self.frame_bytes / (self.mtu - _TCP_IP_BYTES)

    def bucket(self, payload_bytes_per_s: float, is_shared: bool) -> Bucket:
        rate = self.on_the_wire(payload_bytes_per_s)
        # Behind a shared link, it must save up for a second frame while the first waits for its turn.
        burst = burst_bytes(rate, self.frame_bytes * (2 if is_shared else 1))
        return Bucket(rate, burst, max(_MIN_QUEUE_BYTES, round(rate * _QUEUE_S)))

    def clear(self, hook: Literal["root", "ingress"] = "root") -> list[str]:
        return [f"qdisc del dev {self.name} {hook}"]

    def root(self, control_end: PortEnd, *control_ports: int) -> list[str]:
        nudges = f"protocol 17 0xff match ip dport {NUDGE_PORT} 0xffff"
        return [
            f"qdisc add dev {self.name} root handle 1: htb",
            *(self._filter("1:", 1, f"{control_end} {port} 0xffff", "flowid 1:0") for port in control_ports),
            *self.peer_class(_NUDGE_CLASS, parent=0),
            *self.cut(_NUDGE_CLASS),
            self._filter("1:", 1, nudges, f"flowid 1:{_NUDGE_CLASS:x}"),
        ]

    def shared_class(self, number: int, parent: int, payload_bytes_per_s: float, peers: int) -> list[str]:
        """Returns the command for a link that `peers` share. `parent` is 0 for an outermost one."""
        rate = self.on_the_wire(payload_bytes_per_s)
        # An inner link must save up a frame for each peer, since their turns come one after another.
        burst = max(peers * self.frame_bytes if parent else 1, round(rate * _BURST_S))
        own = _BORROWING if parent else f"htb rate {_bits(rate)} burst {burst}"
        return self._class(number, parent, f"{own} ceil {_bits(rate)} cburst {burst}")

    def peer_class(self, number: int, parent: int) -> list[str]:
        """Returns the command for one peer's class. Those below a shared link take turns, a frame each."""
        if parent:
            return self._class(number, parent, f"{_BORROWING} ceil 32gbit cburst 8m")
        return [f"class replace dev {self.name} parent 1: classid 1:{number:x} {_UNLIMITED}"]

    def sort(self, priority: int, end: AddressEnd, network: str, number: int) -> list[str]:
        return [self._filter("1:", priority, f"{end} {network}", f"flowid 1:{number:x}")]

    def unsort(self, priority: int) -> list[str]:
        return [f"filter del dev {self.name} parent 1: prio {priority}"]

    def cut(self, number: int) -> list[str]:
        """Returns the command that drops all of a peer's packets, including those that are queued."""
        return [f"{self._child(number, _FIFO)} pfifo limit 0"]

    def queue(self, number: int) -> list[str]:
        return [f"{self._child(number, _OTHER)} pfifo limit {_DEEP_QUEUE_PACKETS}"]

    def limit(self, number: int, bucket: Bucket) -> list[str]:
        sizes = f"burst {bucket.burst_bytes} limit {bucket.queue_bytes}"
        return [f"{self._child(number, _TBF)} tbf rate {_bits(bucket.bytes_per_s)} {sizes}"]

    def tbf_handles(self, number: int) -> tuple[int, int]:
        """Returns the kernel's numbers for the TBF that `limit` makes, and for its parent."""
        return (_TBF + number) << 16, 1 << 16 | number

    def netem(self, number: int, shape: Shape) -> list[str]:
        effects = f"delay {round(shape.latency_s * 1e6)}us loss {shape.loss * 100:.4f}%"
        return [f"{self._child(number, _OTHER)} netem limit {_DEEP_QUEUE_PACKETS} {effects}"]

    def ingress(self, control_end: PortEnd, *control_ports: int) -> list[str]:
        """Returns the commands that allow `divert`, and spare the control stream."""
        return [
            f"qdisc add dev {self.name} handle ffff: ingress",
            *(
                self._filter("ffff:", 1, f"{control_end} {port} 0xffff", "flowid :1")
                for port in control_ports
            ),
        ]

    def divert(self, priority: int, network: str, device: str) -> list[str]:
        """Returns the command that sends the TCP packets that come from `network` out through `device`."""
        match = f"src {network} match ip protocol 6 0xff"
        return [self._filter("ffff:", priority, match, f"action mirred egress redirect dev {device}")]

    def undivert(self, priority: int) -> list[str]:
        return [f"filter del dev {self.name} parent ffff: prio {priority}"]

    def offload(self, is_on: bool) -> list[str]:
        """Returns the `ip` command that lets new connections send 64 KB at once, or only one packet."""
        return [f"link set dev {self.name} gso_max_segs {_USUAL_GSO_SEGMENTS if is_on else 1}"]

    def _class(self, number: int, parent: int, settings: str) -> list[str]:
        where = f"dev {self.name} parent 1:{parent:x} classid 1:{number:x}"
        return [f"class replace {where} {settings} quantum {self.frame_bytes}"]

    def _child(self, number: int, handle: int) -> str:
        return f"qdisc replace dev {self.name} parent 1:{number:x} handle {handle + number:x}:"

    def _filter(self, parent: str, priority: int, match: str, then: str) -> str:
        where = f"dev {self.name} parent {parent} protocol ip prio {priority}"
        return f"filter add {where} u32 match ip {match} {then}"


def _bits(bytes_per_s: float) -> str:
    return f"{max(80, round(bytes_per_s * 8))}bit"
