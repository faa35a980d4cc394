"""Notices when this process has stood still, as it does while a laptop sleeps."""

import asyncio
import threading
import time

JUMP_S = 2.0
_LOOK_EVERY_S = 0.25


class ClockJumps:
    """Counts the times that the clock has jumped, as long as `watch` runs."""

    def __init__(self) -> None:
        self._count, self._readings_s = 0, _read_clocks_s()
        self._lock = threading.Lock()

    def count(self) -> int:
        with self._lock:
            before_s, self._readings_s = self._readings_s, _read_clocks_s()
            passed_s = max(now_s - then_s for now_s, then_s in zip(self._readings_s, before_s, strict=True))
            self._count += passed_s > JUMP_S
            return self._count

    async def watch(self) -> None:
        while True:
            self.count()
            await asyncio.sleep(_LOOK_EVERY_S)


def _read_clocks_s() -> tuple[float, float]:
    """On Linux and macOS, the timers' clock stands still during sleep, and only the calendar's moves."""
    return time.perf_counter(), time.time()
