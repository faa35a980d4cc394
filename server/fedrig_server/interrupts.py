"""Ctrl-C, SIGTERM and a closed terminal stop a run the same way, and never in the middle of saving it."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def _handling(handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()  # only it gets signals
    # Under nohup, a closed terminal is to be ignored.
    heeded = [each for each in _SIGNALS if each.name != "SIGHUP" or signal.getsignal(each) != signal.SIG_IGN]
    previous = {number: signal.signal(number, handler) for number in heeded if is_main}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)


@contextmanager
def interruptible() -> Iterator[None]:
    """The first signal raises KeyboardInterrupt. Later ones are ignored, so that clean-up can finish."""
    is_stopping = False

    def stop(number: int, frame: FrameType | None) -> None:
        nonlocal is_stopping
        if not is_stopping:
            is_stopping = True
            raise KeyboardInterrupt

    with _handling(stop):
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """A signal that comes inside the block is delivered after it."""
    held: list[int] = []
    with _handling(lambda number, frame: held.append(number)):
        yield
    if held:
        signal.raise_signal(held[0])
