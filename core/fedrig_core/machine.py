"""Tells which processors a process can run on, in a form that shows whether two processes share them."""

import os
import socket
from pathlib import Path

_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def machine_id() -> str:
    """Returns a name for the running kernel, which all of a host's containers share."""
    return _BOOT_ID.read_text(encoding="ascii").strip() if _BOOT_ID.exists() else socket.gethostname()


def allowed_cpus() -> list[int]:
    """Returns the numbers of the processors that this process may be scheduled on."""
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))
