"""Spreads work over cores. Each piece runs on one thread, so no result depends on how many there are."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import torch

from fedrig_core.machine import allowed_cpus

Piece = TypeVar("Piece")
Result = TypeVar("Result")

_STOP_WAIT_S = 2.0  # for the other threads to end their steps, since the user's code may be stuck in one
_CHECK_EVERY_S = 0.2  # Windows cannot interrupt a longer wait


def usable_cores(limit: int | None = None) -> int:
    """Returns the cores that this process may use, by its affinity and its CPU quota, and at most `limit`."""
    cores = len(allowed_cpus())
    return math.ceil(
        min(cores, limit or cores, quota_cores(Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")))
    )


def quota_cores(mount: Path, membership: Path) -> float:
    """Returns the tightest CPU quota of this process's cgroup and its parents, or else infinity."""
    quotas = [math.inf]
    for line in _read(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        own = Path(group.lstrip("/"))
        for folder in (mount / controllers / path for path in (own, *own.parents)):
            names = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
            match " ".join(_read(folder / name) for name in names).split():
                case [quota_us, period_us] if quota_us.isdecimal():
                    quotas.append(int(quota_us) / int(period_us))
    return min(quotas)


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8")
    except OSError:  # a system has at most one kind of these files
        return ""


@contextmanager
def one_thread() -> Iterator[None]:
    """Keeps PyTorch to one thread, since its rounding depends on how many threads share a sum."""
    before = torch.get_num_threads()
    if before > 1:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        if before > 1:
            torch.set_num_threads(before)


class ThreadPool:
    """Shares work among `size` threads, numbered from 0. Thread 0 is the caller's own."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._helpers = ThreadPoolExecutor(max(1, size - 1), "pool", torch.set_num_threads, (1,))
        self._stopping = threading.Event()

    def map(self, work: Callable[[int, Piece], Result], pieces: Sequence[Piece]) -> list[Result]:
        """Returns `work(thread, piece)` for each piece. The pieces are started in order."""
        results: dict[int, Result] = {}
        waiting, turn = enumerate(pieces), threading.Lock()

        def take_pieces(thread: int) -> None:
            try:
                while not self._stopping.is_set():
                    with turn:
                        taken = next(waiting, None)
                    if taken is None:
                        return
                    results[taken[0]] = work(thread, taken[1])
            except BaseException as error:
                if isinstance(error, CancelledError) and self._stopping.is_set():
                    return  # another thread failed, and raises its own error
                self._stopping.set()
                raise

        self._stopping.clear()
        helping = []
        with one_thread():
            try:
                for thread in range(1, min(self.size, len(pieces))):
                    helping.append(self._helpers.submit(take_pieces, thread))
                take_pieces(0)
                running = set(helping)
                while running:
                    done, running = wait(running, _CHECK_EVERY_S)
                    for helper in done:
                        helper.result()
            except BaseException:  # Ctrl-C too
                self._stopping.set()
                wait(helping, _STOP_WAIT_S)
                raise
        return [results[index] for index in range(len(pieces))]

    def check_wanted(self, share_done: float = 0.0) -> None:
        """Raises CancelledError after a failure or Ctrl-C. Long work should call it now and then."""
        if self._stopping.is_set():
            raise CancelledError
