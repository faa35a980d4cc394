"""Keeping Python's garbage collector out of the timed phases."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def short_collections() -> Iterator[None]:
    """A full collection over all that PyTorch has loaded stalls every thread for a tenth of a second."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
