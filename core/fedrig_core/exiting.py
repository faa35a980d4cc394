"""Ends a process although the user's code has left a thread running, which Python would wait for."""

import os
import sys
import threading
import time
from contextlib import suppress
from typing import NoReturn

THREAD_WAIT_S = 3


def exit_process(status: int) -> NoReturn:
    """Exits as `sys.exit` does, but waits only `THREAD_WAIT_S` for other threads."""
    is_exiting = threading.Event()

    def give_up() -> None:
        is_exiting.wait()  # a caller may catch SystemExit and go on
        time.sleep(THREAD_WAIT_S)
        if _has_other_threads():
            exit_now(status)

    if _has_other_threads():
        # Functions registered with `atexit` run only after the threads have ended.
        threading._register_atexit(is_exiting.set)  # type: ignore[attr-defined]
        threading.Thread(target=give_up, daemon=True).start()
    sys.exit(status)


def exit_now(status: int) -> NoReturn:
    """Exits without waiting for any thread."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(status)


def _has_other_threads() -> bool:
    return any(not each.daemon and each is not threading.main_thread() for each in threading.enumerate())
