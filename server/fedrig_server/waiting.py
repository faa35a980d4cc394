"""Waits for futures in short slices, since on Windows Ctrl-C takes effect only when a wait ends."""

import concurrent.futures
import math
import time
from collections.abc import Collection
from concurrent.futures import ALL_COMPLETED, FIRST_COMPLETED, Future
from typing import TypeVar

T = TypeVar("T")

_SLICE_S = 0.5


def wait_for_futures(
    futures: Collection[Future[T]], timeout_s: float | None = None, return_when: str = ALL_COMPLETED
) -> set[Future[T]]:
    """Waits as `concurrent.futures.wait` does, and returns those that are done."""
    end_s = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
    while True:
        left_s = max(0.0, end_s - time.monotonic())
        done, pending = concurrent.futures.wait(futures, min(left_s, _SLICE_S), return_when)
        if not pending or left_s <= _SLICE_S or (done and return_when == FIRST_COMPLETED):
            return done


def result_of(future: Future[T]) -> T:
    while not future.done():  # a cancelled future is done, yet may never wake a wait
        concurrent.futures.wait([future], _SLICE_S)
    return future.result()
