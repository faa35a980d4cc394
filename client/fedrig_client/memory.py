"""Returns freed memory to the system. A laptop runs eight workers, so each has to stay small."""

import ctypes
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def release_freed_memory() -> None:
    """Trims glibc's heap, which keeps what a transfer's small chunks took, though tensors cannot reuse it."""
    if _GLIBC is not None:
        _GLIBC.malloc_trim(0)
