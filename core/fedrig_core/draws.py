"""Seeds the global random generators for a user's code, which may draw without a seed of its own."""

import random
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

States = tuple[Any, Any, Any]  # of Python's generator, NumPy's and PyTorch's


class Draws:
    """Seeds the global generators inside `drawing()`. Each block goes on where the last one stopped."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._states: States | None = None

    @contextmanager
    def drawing(self) -> Iterator[None]:
        outside = _get_states()
        if self._states:
            _set_states(self._states)
        else:
            random.seed(self._seed)
            np.random.seed(self._seed % 2**32)
            if torch := sys.modules.get("torch"):  # a Flower app's worker may do without it
                torch.default_generator.manual_seed(self._seed)
        try:
            yield
        finally:
            self._states = _get_states()
            _set_states(outside)


def seeded(seed: int) -> AbstractContextManager[None]:
    """Seeds the global generators inside one block, and afterwards gives them back as they were."""
    return Draws(seed).drawing()


def _get_states() -> States:
    torch = sys.modules.get("torch")
    return random.getstate(), np.random.get_state(), torch and torch.get_rng_state()


def _set_states(states: States) -> None:
    random.setstate(states[0])
    np.random.set_state(states[1])
    if states[2] is not None:
        sys.modules["torch"].set_rng_state(states[2])
