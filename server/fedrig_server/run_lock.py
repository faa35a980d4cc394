"""Keeps two processes from writing to one run's folder."""

import os
import platform
import sys
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Self

import filelock
import psutil

from fedrig_core.errors import InputError

_BEAT_S = 0.5
_SILENT_BEATS = 6  # after which the writer counts as dead


class RunLock:
    """Locks a run's folder. A heartbeat file covers mounts that ignore locks, such as Docker Desktop's."""

    def __init__(self, work_dir: Path) -> None:
        lock = filelock.FileLock(work_dir / "lock", blocking=False, thread_local=False)
        heartbeat = work_dir / "heartbeat"
        refusal = f"{work_dir.parent} is a run that is still going. Stop it before you resume it."
        try:
            lock.acquire()
        except filelock.Timeout as error:
            raise InputError(refusal) from error
        if _is_beating(heartbeat):
            lock.release()
            raise InputError(refusal)
        _beat(heartbeat)
        released = threading.Event()
        beating = threading.Thread(target=_keep_beating, args=(heartbeat, released), daemon=True)
        beating.start()
        self._lock, self._beating = lock, beating
        self._stop_beating = weakref.finalize(self, released.set)  # the file lock also goes with its owner

    def release(self) -> None:
        self._stop_beating()
        self._beating.join()
        self._lock.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.release()


def _this_system() -> str:
    """Returns a name that tells a container from its host, and WSL from Windows."""
    return f"{sys.platform}:{platform.node()}"


def _keep_beating(heartbeat: Path, released: threading.Event) -> None:
    while not released.wait(_BEAT_S):
        _beat(heartbeat)
    with suppress(OSError):
        heartbeat.unlink()


def _beat(heartbeat: Path) -> None:
    with suppress(OSError):  # the run's own writing reports a full disk
        heartbeat.write_text(f"{_this_system()}\n{os.getpid()}\n{time.time_ns()}", encoding="utf-8")


def _is_beating(heartbeat: Path) -> bool:
    """Returns whether the file keeps changing. Its age would not do, as a VM's clock may be off."""
    try:
        first = heartbeat.read_text(encoding="utf-8", errors="replace")
        match first.split("\n"):
            case [system, pid, _] if system == _this_system() and pid.isdecimal():
                if not psutil.pid_exists(int(pid)):
                    return False
        for _ in range(_SILENT_BEATS):
            time.sleep(_BEAT_S)
            if heartbeat.read_text(encoding="utf-8", errors="replace") != first:
                return True
    except FileNotFoundError:
        pass
    return False
