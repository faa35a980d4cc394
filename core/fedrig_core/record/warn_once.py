"""Keeps a fault that recurs in every round from filling a run's record with the same warning."""

import math
import threading
from collections.abc import Callable


class WarnOnce:
    """Passes on the first warning of each topic, for at most `limit` topics. Threads may share it."""

    def __init__(self, warn: Callable[[str], None], limit: float = math.inf) -> None:
        self._warn = warn
        self._limit = limit
        self._topics: set[str] = set()
        self._lock = threading.Lock()

    def __call__(self, text: str, topic: str = "") -> None:
        """Without a `topic`, the text is its own."""
        with self._lock:
            if (topic or text) not in self._topics and len(self._topics) < self._limit:
                self._topics.add(topic or text)
                self._warn(text)
