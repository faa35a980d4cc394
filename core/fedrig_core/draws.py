"""Seeds the global random generators for a user's code, which may draw without a seed of its own."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


class Draws:
    """Seeds the global generators inside `drawing()`. Each block goes on where the last one stopped."""

    def __init__(self, seed: int) -> None:
        self._states: tuple[Any, Any, Any] = (
            random.Random(seed).getstate(),
            np.random.RandomState(seed % 2**32).get_state(),
            torch.Generator().manual_seed(seed).get_state(),
        )

    @contextmanager
    def drawing(self) -> Iterator[None]:
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        theirs = random.getstate(), np.random.get_state(), torch.get_rng_state()
        random.setstate(self._states[0])
        np.random.set_state(self._states[1])
        torch.set_rng_state(self._states[2])
        self._states = theirs
