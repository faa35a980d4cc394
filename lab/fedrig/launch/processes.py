"""Starts child processes that do not get the terminal's Ctrl-C, so that fedrig can end them in order."""

import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from fedrig_core.errors import InputError

LEAST_PROCESS_BYTES = 100_000_000  # that a process with PyTorch holds for itself, before any model or data
_SIGNAL_AFTER_S = 3


def check_memory_for(processes: int, setting: str) -> None:
    """Refuses to start so many that the machine would freeze."""
    if processes > (most := psutil.virtual_memory().total // LEAST_PROCESS_BYTES):
        raise InputError(
            f"{setting} asks for {processes:,} processes, and this machine's memory holds {most:,} at most. "
            "Lower it."
        )


def dismiss(process: subprocess.Popen[str]) -> None:
    """Asks a child to stop, by closing its input. One that is too stuck to see that gets a signal too."""
    assert process.stdin is not None
    if not process.stdin.closed and sys.platform != "win32":
        reminder = threading.Timer(_SIGNAL_AFTER_S, process.send_signal, [signal.SIGINT])
        reminder.daemon = True
        reminder.start()
    with suppress(OSError):
        process.stdin.close()


@contextmanager
def child(command: Sequence[str], **options: Any) -> Iterator[subprocess.Popen[str]]:
    """Starts a process. If it still runs when the block ends, it is killed, and so are its own children."""
    if sys.platform == "win32":
        options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
    else:
        options["start_new_session"] = True
    with subprocess.Popen(command, encoding="utf-8", errors="replace", **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    for descendant in psutil.Process(process.pid).children(recursive=True):
                        descendant.kill()
                process.kill()
