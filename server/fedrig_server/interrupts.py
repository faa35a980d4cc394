"""Makes Ctrl-C, SIGTERM and a closed terminal stop a run the same way, and never while it is saved.

The user's code cannot prevent that. If it is still running some seconds after the signal, `Abandoned` is
raised in it. If it is running even after that, the process exits as if it had been killed. If it
keeps Python from handling the signal at all, `sentinel.py` kills the process.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

from fedrig_core.frames import running_line

INTERRUPTED_STATUS = 130  # as shells report Ctrl-C
ABANDON_AFTER_S, EXIT_AFTER_S = 3, 6  # of running the user's code after the signal
KILL_AFTER_S = 10  # in which no thread could run
_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Abandoned(KeyboardInterrupt):
    """Interrupts a user's code that does not stop. It may cut an aggregation short, so nothing is saved."""


class _Watchdog:
    """Watches for signals on a thread, which hears them even while the main thread is in native code."""

    def __init__(self) -> None:
        self.has_signal = self._is_overdue = False
        self._reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)
        self._closed = threading.Event()
        self._old_wakeup = signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
        self._sentinel = _start_sentinel(self._reader)
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    def note_signal(self, frame: FrameType | None) -> None:
        """Reports a signal from its handler. On Windows, an event loop takes the wake-up socket over."""
        self.has_signal = True
        with suppress(OSError):
            self._writer.send(bytes([signal.SIGINT]))
        if self._is_overdue and running_line(frame):
            raise Abandoned

    def close(self) -> None:
        signal.set_wakeup_fd(self._old_wakeup)
        self._closed.set()
        with suppress(OSError):
            self._writer.shutdown(socket.SHUT_WR)  # a forked process may still hold a copy
        self._writer.close()
        if self._sentinel is not None:
            self._sentinel.kill()
            self._sentinel.wait()

    def _watch(self) -> None:
        stopper = None
        with self._reader:
            # It peeks first, so a number stays for the sentinel to see until this thread can run.
            while self._reader.recv(1, socket.MSG_PEEK):
                if self._reader.recv(1)[0] in _SIGNALS and stopper is None:
                    self.has_signal = True
                    stopper = threading.Thread(target=self._stop_stuck_code, name="stopper", daemon=True)
                    stopper.start()

    def _stop_stuck_code(self) -> None:
        stuck_s = 0
        while not self._closed.wait(1):
            if not (line := _line_that_holds_up(threading.main_thread())):
                continue
            stuck_s += 1
            if stuck_s == ABANDON_AFTER_S:
                self._is_overdue = True
                with suppress(OSError):  # the terminal may be closed
                    os.write(2, f"Giving up on {line}, which does not stop.\n".encode(errors="replace"))
            if stuck_s >= EXIT_AFTER_S:
                os._exit(INTERRUPTED_STATUS)
            if self._is_overdue:
                interrupt_self()


def _line_that_holds_up(thread: threading.Thread) -> str | None:
    """Returns the user's line that `thread` is running, or that a thread which it is joining is running."""
    frame = sys._current_frames().get(thread.ident or 0)
    if (line := running_line(frame)) or frame is None:
        return line
    for each, _ in traceback.walk_stack(frame):
        if each.f_code is threading.Thread.join.__code__:
            return running_line(sys._current_frames().get(each.f_locals["self"].ident))
    return None


def _start_sentinel(wakeup: socket.socket) -> subprocess.Popen[bytes] | None:
    if sys.platform == "win32":  # a socket cannot be a process's standard input there
        return None
    numbers = os.getpid(), KILL_AFTER_S, *map(int, _SIGNALS)
    command = sys.executable, "-I", "-S", str(Path(__file__).with_name("sentinel.py")), *map(str, numbers)
    return subprocess.Popen(command, stdin=wakeup.fileno(), stdout=subprocess.DEVNULL, start_new_session=True)


_watchdog: _Watchdog | None = None


def _forget_in_child() -> None:
    """Keeps a signal to a process that the user's code forked, such as a pool's, from stopping the run."""
    global _watchdog  # noqa: PLW0603 (signals belong to the process)
    if _watchdog is not None:
        _watchdog = None
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()  # only it gets signals


@contextmanager
def _handling(handler: Callable[[int], None]) -> Iterator[None]:
    def handle(number: int, frame: FrameType | None) -> None:
        if _watchdog is not None:
            _watchdog.note_signal(frame)
        handler(number)

    # Under nohup, a closed terminal is to be ignored.
    heeded = [each for each in _SIGNALS if each.name != "SIGHUP" or signal.getsignal(each) != signal.SIG_IGN]
    previous = {number: signal.signal(number, handle) for number in heeded if _is_main_thread()}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)


@contextmanager
def interruptible() -> Iterator[None]:
    """Raises KeyboardInterrupt at the first signal, and ignores later ones so that clean-up can finish."""
    global _watchdog  # noqa: PLW0603 (signals belong to the process)
    if _watchdog is not None or not _is_main_thread():
        yield
        return
    is_stopping = False

    def stop(number: int) -> None:
        nonlocal is_stopping
        if not is_stopping:
            is_stopping = True
            raise KeyboardInterrupt

    watchdog = _watchdog = _Watchdog()
    try:
        with _handling(stop):
            yield
    finally:
        _watchdog = None
        watchdog.close()


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds back any signal until the block has ended."""
    held: list[int] = []
    with _handling(held.append):
        yield
    if held:
        signal.raise_signal(held[0])


def stop_if_interrupted() -> None:
    """Raises KeyboardInterrupt again, since a bare `except` in the user's code may have caught the first."""
    if _watchdog is not None and _watchdog.has_signal:
        raise KeyboardInterrupt


def interrupt_self() -> None:
    """Interrupts this process as Ctrl-C would. Any thread may call it."""
    if sys.platform == "win32":
        signal.raise_signal(signal.SIGINT)
    else:
        os.kill(os.getpid(), signal.SIGINT)
