"""Slows a training phase down to its intended time, and accounts for where that time went.

A CPU quota does most of the slowing, but throttled code runs at an uneven pace. So steps may run somewhat
ahead, and the finished reply waits until it is due. Without a quota, this does all the slowing.
"""

import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from fedrig_client.cgroup import read_cpu_limit
from fedrig_core.net.rig_pb2 import Finished
from fedrig_core.net.transfer import TaskClock

T = TypeVar("T")

LEAD = 0.6  # no step starts before this share of its due time
_QUOTA_READING_S = 0.05

_current: ContextVar["Pacer | None"] = ContextVar("pacer", default=None)


class TrainingStopped(BaseException):
    """Ends a stopped task's training. It is no Exception, so that a ClientApp does not catch it."""


def keep_pace(share_done: float) -> None:
    """Waits between steps while the device is ahead or offline, and raises once the task is over."""
    if pacer := _current.get():
        pacer.before_step(share_done)


class Pacer:
    """Holds one training phase to its intended time, and measures its CPU time, throttling and waits."""

    def __init__(self, clock: TaskClock, began_s: float, training_s: float) -> None:
        self._clock = clock
        self._began_s = began_s
        self.training_s = training_s
        self._stopped = threading.Event()
        self._quota_read_s = -_QUOTA_READING_S
        self._paced_s = self._cpu_s = self._throttled_s = 0.0
        self._quota_cpus: float | None = None

    def run(self, compute: Callable[[], T]) -> T:
        """Runs `compute` under this pacer. Call it on the training thread."""
        _current.set(self)
        cpu_s, throttled_s = time.process_time(), self._read_cgroup()
        try:
            return compute()
        finally:
            self._cpu_s, self._throttled_s = time.process_time() - cpu_s, self._read_cgroup() - throttled_s

    def before_step(self, share_done: float) -> None:
        now_s, outages = self._clock.now_s(), self._clock.outages
        self.watch_quota()
        earliest_s = outages.finish_s(self._began_s, LEAD * share_done * self.training_s)
        go_s = outages.finish_s(max(now_s, earliest_s), 0.0)  # and not while offline
        try:
            if self._stopped.wait(min(go_s - now_s, threading.TIMEOUT_MAX)):
                raise TrainingStopped
        finally:
            if go_s > now_s:
                self._count_as_paced(now_s)

    def watch_quota(self) -> None:
        if self._clock.now_s() - self._quota_read_s > _QUOTA_READING_S:
            self._read_cgroup()

    async def hold_until_due(self) -> None:
        since_s = self._clock.now_s()
        try:
            await self._clock.wait(self._began_s, self.training_s)
        finally:
            self._count_as_paced(since_s)

    def stop(self) -> None:
        self._stopped.set()

    def account(self) -> Finished:
        return Finished(
            training_cpu_s=self._cpu_s,
            throttled_s=self._throttled_s,
            paced_s=self._paced_s,
            quota_cpus=self._quota_cpus,
        )

    def _count_as_paced(self, since_s: float) -> None:
        outages = self._clock.outages
        self._paced_s += outages.online_s(self._clock.now_s()) - outages.online_s(since_s)

    def _read_cgroup(self) -> float:
        limit, self._quota_read_s = read_cpu_limit(), self._clock.now_s()
        if limit.quota_cpus is not None:
            self._quota_cpus = min(limit.quota_cpus, self._quota_cpus or limit.quota_cpus)
        return limit.throttled_s
