"""Keeps Python's garbage collector from disturbing the timed phases of a task."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def short_collections() -> Iterator[None]:
    """Hides existing objects from the collector, whose pass over PyTorch's stalls all threads for 0.1 s."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
