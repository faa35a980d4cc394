"""Works out the settings with which a TBF lets through what a changing rate allows."""

import math
from bisect import bisect_right
from dataclasses import replace

from fedrig_core.links.rates import Rates
from fedrig_core.net.tc_commands import Bucket, Interface

MIN_STEP_S, MAX_STEP_S = 0.01, 0.2  # shorter steps are merged, and a longer one is looked at again


class RateFollower:
    """Chooses a TBF's next setting, so that all it has granted by a step's end is what the rates allow.

    Each change fills the TBF's bucket, and may come late. Both are made up for in the steps that follow.
    """

    def __init__(self, rates: Rates, interface: Interface, is_shared: bool, start_s: float) -> None:
        self._rates, self._interface, self._is_shared = rates, interface, is_shared
        self._queue_bytes = interface.bucket(rates.peak_bytes_per_s, is_shared).queue_bytes
        self._now_s = start_s
        self._granted_bytes = self._allowed_bytes(start_s)
        self._bytes_per_s: float | None = None
        self._unspent_bytes = 0.0  # the tokens that a busy TBF holds, which are too few for a frame

    def step(self, now_s: float) -> tuple[Bucket | None, float]:
        """Returns the setting from `now_s` on, or None to keep the last, and the time to ask again."""
        is_first, frame_bytes = self._bytes_per_s is None, self._interface.frame_bytes
        rate = self._bytes_per_s or 0.0
        self._grant(rate * (now_s - self._now_s))
        self._now_s, until_s = now_s, self._end_of_step(now_s)
        step_s, owed_bytes = until_s - now_s, self._allowed_bytes(until_s) - self._granted_bytes
        mean = (self._rates.bytes_by(until_s) - self._rates.bytes_by(now_s)) / step_s
        bucket = self._interface.bucket(mean, self._is_shared)
        gift_bytes = bucket.burst_bytes - self._unspent_bytes
        # What a late change has left owing does not open a link that is dead.
        new_rate = max(0.0, owed_bytes - gift_bytes) / step_s if mean else 0.0
        is_near = abs(rate * step_s - owed_bytes) <= frame_bytes and bool(mean)
        if not is_first and (is_near or rate == new_rate):
            return None, until_s
        self._grant(gift_bytes)
        self._bytes_per_s = new_rate
        return replace(bucket, bytes_per_s=new_rate, queue_bytes=self._queue_bytes), until_s

    def _grant(self, size_bytes: float) -> None:
        self._granted_bytes += size_bytes
        self._unspent_bytes = (self._unspent_bytes + size_bytes) % self._interface.frame_bytes

    def _allowed_bytes(self, time_s: float) -> float:
        return self._interface.on_the_wire(self._rates.bytes_by(time_s))

    def _end_of_step(self, now_s: float) -> float:
        steps = self._rates.steps
        index = bisect_right(steps, now_s, key=lambda step: step[0])
        change_s = steps[index][0] if index < len(steps) else math.inf
        return min(max(change_s, now_s + MIN_STEP_S), now_s + MAX_STEP_S)
