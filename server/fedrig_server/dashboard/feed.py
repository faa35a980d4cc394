"""Keeps the messages that a page needs to show a run. A new message replaces any of the same key."""

import threading
from collections.abc import Hashable
from itertools import takewhile

from pydantic_core import to_json


class Feed:
    """Stores the messages that a run writes and any number of pages read. Each is encoded once."""

    def __init__(self) -> None:
        self._messages: dict[Hashable, tuple[int, bytes]] = {}  # in the order of their numbers
        self._count = 0
        self._lock = threading.Lock()

    def put(self, kind: str, content: object, key: Hashable = None) -> int:
        """Stores a message, and returns its size in bytes."""
        message = to_json((kind, content), inf_nan_mode="null")
        with self._lock:
            self._count += 1
            self._messages.pop((kind, key), None)
            self._messages[kind, key] = self._count, message
        return len(message)

    def drop(self, kind: str, key: Hashable) -> None:
        with self._lock:
            self._messages.pop((kind, key), None)

    def since(self, cursor: int) -> tuple[int, list[bytes]]:
        """Returns the next cursor, and what is new to a reader at `cursor`. A new reader is at 0."""
        with self._lock:
            entries = list(takewhile(lambda entry: entry[0] > cursor, reversed(self._messages.values())))
            cursor = self._count
        return cursor, [message for _, message in reversed(entries)]

    def snapshot(self) -> dict[Hashable, bytes]:
        with self._lock:
            return {key: message for key, (_, message) in self._messages.items()}
