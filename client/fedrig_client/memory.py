"""Keeping a worker small: a laptop runs eight of them."""

import ctypes
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def release_freed_memory() -> None:
    """glibc keeps what a transfer's many small chunks took, and large tensors cannot reuse it."""
    if _GLIBC is not None:
        _GLIBC.malloc_trim(0)
