"""Gives a model's random draws, such as dropout's, a seeded stream that no other thread can disturb.

PyTorch draws from one generator for the whole process. So a forward pass holds that generator, loaded
with its own stream, and lends it out only during heavy functions that are known to draw nothing.
"""

import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

Result = TypeVar("Result")

CPU = torch.device("cpu")
GENERATOR_LOCK = threading.RLock()  # it knows its owner, so Ctrl-C cannot leave it held
_HEAVY_AND_CERTAIN = {
    torch.conv1d, torch.conv2d, torch.conv3d, torch.matmul, torch.Tensor.matmul, torch.bmm,
    functional.linear, functional.batch_norm, functional.group_norm, functional.layer_norm,
    functional.max_pool1d, functional.max_pool2d, functional.avg_pool2d, functional.relu,
}  # fmt: skip
_RECURRENT = {torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu}


class GeneratorStates(NamedTuple):
    """Holds the states of the global random generators, in forms that can be compared."""

    python_and_numpy: object
    pytorch: bytes


def global_generator_states() -> GeneratorStates:
    with GENERATOR_LOCK:
        numpy_state: Any = np.random.get_state()
        others = random.getstate(), numpy_state[1].tobytes(), numpy_state[2:]
        return GeneratorStates(others, torch.get_rng_state().numpy().tobytes())


def unless_it_draws(work: Callable[[], Result]) -> Result | None:
    """Returns `work()`, or None if any thread drew from a global generator meanwhile.

    Threads cannot each seed those generators, so the caller must then redo the work on one thread.
    """
    before, result = global_generator_states(), work()
    return result if global_generator_states() == before else None


class RandomStream(TorchFunctionMode):
    """Holds one task's state of PyTorch's generator, and swaps it in for each forward pass."""

    def __init__(self, bits: int, processor: torch.device = CPU) -> None:
        super().__init__()
        self._generators = [torch.default_generator]
        if processor.type == "cuda":
            self._generators.append(torch.cuda.default_generators[processor.index])
        self._states = [
            torch.Generator(each.device).manual_seed(bits).get_state() for each in self._generators
        ]

    @contextmanager
    def drawing(self, lends: bool = True) -> Iterator[None]:
        try:
            self._hold()
            with self if lends else nullcontext():
                yield
            self._release()
        finally:
            with suppress(RuntimeError):  # not held, if the pass was stopped inside a heavy function
                GENERATOR_LOCK.release()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # A recurrent layer's only float argument is its dropout.
        is_certain = func in _HEAVY_AND_CERTAIN or (
            func in _RECURRENT and not kwargs and not any(isinstance(arg, float) and arg for arg in args)
        )
        if not is_certain:
            return func(*args, **(kwargs or {}))
        self._release()
        result = func(*args, **(kwargs or {}))
        self._hold()
        return result

    def _hold(self) -> None:
        GENERATOR_LOCK.acquire()
        self._swap_states()

    def _release(self) -> None:
        self._swap_states()
        GENERATOR_LOCK.release()

    def _swap_states(self) -> None:
        for index, generator in enumerate(self._generators):
            state = generator.get_state()
            generator.set_state(self._states[index])
            self._states[index] = state
