"""Delays and loses packets in user space, where the kernel has no netem.

It runs as a process of its own, with the standard library alone: `python delay_line.py DEVICE`.
It makes that TAP device, and prints one line of JSON that says how that went. From then on it holds each
frame that the kernel sends through the device, and writes it back. Each line on its standard input,
`ADDRESS SECONDS LOSS`, sets the link from one address and drops what is held of it. It ends when that
input closes.
"""

import ctypes
import fcntl
import heapq
import json
import os
import platform
import random
import select
import socket
import struct
import sys
import time

_TUN_NODE = "/dev/net/tun"
_TUNSETIFF, _IFF_TAP, _IFF_NO_PI = 0x400454CA, 0x2, 0x1000
_SOURCE = slice(26, 30)  # an IPv4 packet's source address, in its Ethernet frame
_ANYWHERE = bytes(4)
_FRAMES_AT_ONCE = 32  # so that reading a burst does not make the frames that are due late
_EARLY_S = 100e-6  # about what waking up takes

_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
_SCHED_DEADLINE, _SCHED_FLAG_RECLAIM = 6, 0x2
_PERIOD_NS = 5_000_000
_LEAST_SHARE, _MOST_SHARE = 0.01, 0.5  # of a CPU
_REVIEW_S = 0.05


class Priority:
    """Runs this process ahead of ordinary ones, which also takes it out of its container's CPU quota.

    A kernel with RT_GROUP_SCHED refuses SCHED_RR in a container, and yet allows SCHED_DEADLINE. That deals
    out CPU time in proportion to what each process has reserved, so the reservation follows the load.
    """

    def __init__(self) -> None:
        self._share = 0.0  # that is reserved
        self._reviewed_s, self._cpu_s = time.monotonic(), time.process_time()
        self._libc = ctypes.CDLL(None)
        try:
            os.sched_setscheduler(0, os.SCHED_RR, os.sched_param(1))
            self.is_granted = True
        except OSError:
            self.is_granted = self._reserve(_LEAST_SHARE)

    @property
    def longest_wait_s(self) -> float | None:
        """How long an idle line may sleep before it gives back what it has reserved."""
        return _REVIEW_S if self._share > _LEAST_SHARE else None

    def review(self) -> None:
        if self._share and (elapsed_s := time.monotonic() - self._reviewed_s) >= _REVIEW_S:
            used = (time.process_time() - self._cpu_s) / elapsed_s
            self._reviewed_s, self._cpu_s = time.monotonic(), time.process_time()
            self._reserve(min(max(_LEAST_SHARE, used), _MOST_SHARE))

    def _reserve(self, share: float) -> bool:
        times = round(share * _PERIOD_NS), _PERIOD_NS, _PERIOD_NS
        attributes = struct.pack("IIQiIQQQ", 48, _SCHED_DEADLINE, _SCHED_FLAG_RECLAIM, 0, 0, *times)
        call = _SCHED_SETATTR.get(platform.machine())
        if call is None or self._libc.syscall(call, 0, attributes, 0):
            return False
        self._share = share
        return True


def open_tap(name: str) -> int:
    tap = os.open(_TUN_NODE, os.O_RDWR | os.O_NONBLOCK)
    fcntl.ioctl(tap, _TUNSETIFF, struct.pack("16sH22x", name.encode(), _IFF_TAP | _IFF_NO_PI))
    return tap


class Line:
    """Holds the frames that are under way, and writes each back when it is due."""

    def __init__(self, tap: int) -> None:
        self._tap = tap
        self._links: dict[bytes, tuple[float, float]] = {}
        self._held: list[tuple[float, int, bytes]] = []
        self._arrivals = 0  # keeps frames with the same due time in order

    def carry(self, orders: int, priority: Priority) -> None:
        unread = b""
        while True:
            wait_s = priority.longest_wait_s
            if self._held:
                wait_s = max(0.0, self._held[0][0] - _EARLY_S - time.monotonic())
            ready = select.select([orders, self._tap], [], [], wait_s)[0]  # poll would round up to 1 ms
            if orders in ready:
                if not (more := os.read(orders, 65536)):
                    return
                *lines, unread = (unread + more).split(b"\n")
                for line in lines:
                    self._set_link(*line.decode().split())
            if self._tap in ready:
                self._take()
            self._release()
            priority.review()

    def _set_link(self, address: str, latency_s: str, loss: str) -> None:
        source = socket.inet_aton(address)
        self._links[source] = float(latency_s), float(loss)
        self._held = sorted(each for each in self._held if source not in (each[2][_SOURCE], _ANYWHERE))

    def _take(self) -> None:
        now_s = time.monotonic()
        for _ in range(_FRAMES_AT_ONCE):
            try:
                frame = os.read(self._tap, 16384)
            except BlockingIOError:
                return
            link = self._links.get(frame[_SOURCE]) or self._links.get(_ANYWHERE)
            if link is not None and random.random() >= link[1]:
                self._arrivals += 1
                heapq.heappush(self._held, (now_s + link[0], self._arrivals, frame))

    def _release(self) -> None:
        until_s = time.monotonic() + _EARLY_S
        while self._held and self._held[0][0] <= until_s:
            os.write(self._tap, heapq.heappop(self._held)[2])


def main(device: str) -> None:
    try:
        tap = open_tap(device)
    except OSError as error:
        print(json.dumps({"problem": f"{_TUN_NODE} cannot be used ({error.strerror})"}))
        return
    priority = Priority()
    print(json.dumps({"problem": "", "has_priority": priority.is_granted}), flush=True)
    Line(tap).carry(sys.stdin.fileno(), priority)


if __name__ == "__main__":
    main(sys.argv[1])
