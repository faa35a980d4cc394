"""Passes the warnings of Flower's logger on to a run's record, without importing Flower."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

FLOWER_LOG = logging.getLogger("flwr")
MAX_WARNINGS, MAX_CHARACTERS = 20, 500
PREFIX = "Flower: "  # of its warnings in a run's record


def kind_of(text: str) -> str:
    """Returns a key that is equal for warnings that differ only in their numbers."""
    return re.sub(r"\d+", "0", text)


@contextmanager
def diverted(warn: Callable[[str], None]) -> Iterator[None]:
    """Sends warnings and errors to `warn` in place of the console, each kind only once."""
    seen: set[str] = set()

    def divert(record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        try:
            text = " ".join(record.getMessage().split())[:MAX_CHARACTERS]
        except (TypeError, ValueError):  # logging reports a faulty call itself, and does not raise
            return True
        if len(seen) <= MAX_WARNINGS and (kind := kind_of(text)) not in seen:
            seen.add(kind)
            too_many = f"There are more than {MAX_WARNINGS} warnings. The rest are left out."
            warn(too_many if len(seen) > MAX_WARNINGS else text)
        return bool(record.exc_info)  # a traceback is for the console

    FLOWER_LOG.filters.insert(0, divert)  # before that of an enclosing block
    try:
        yield
    finally:
        FLOWER_LOG.removeFilter(divert)
