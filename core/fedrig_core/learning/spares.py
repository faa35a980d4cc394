"""Builds further copies of a user's model, so that several threads can train or test it at once.

`copy.deepcopy` would drop tensors' hooks, and leave closures pointing at the original, so each copy is built
afresh. Copies may still meet in a global variable, and two of them are run in turns to find that out.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize
from torch.overrides import TorchFunctionMode

from fedrig_core.learning.cores import one_thread
from fedrig_core.learning.objective import Objective
from fedrig_core.learning.traits import traits_of
from fedrig_core.learning.weights import Layout

_TURN_WAIT_S = 10  # the other thread may be waiting for a lock of the user's


def build_with_spares(
    build: Callable[[], nn.Module], objective: Objective, threads: int
) -> tuple[nn.Module, list[nn.Module]]:
    """Returns the model, and a copy for each further thread if the model needs and allows copies."""
    module = build()
    traits = traits_of(module)
    if traits.is_plain or traits.runs_alone or threads < 2:
        return module, []
    if any(map(parametrize.is_parametrized, module.modules())):  # PyTorch has one cache for all threads
        return module, []
    assert traits.trial_inputs is not None and objective.probe is not None
    trial = _Trial(Layout(module), objective, traits.trial_inputs, objective.probe[1])
    if (spare := trial.spare_that_keeps_apart(module, build)) is None:
        return build(), []  # a global variable may name the model that was built last
    spares = [_sharing_frozen(spare, module)]
    return module, spares + [_sharing_frozen(build(), module) for _ in range(threads - 2)]


def _sharing_frozen(spare: nn.Module, module: nn.Module) -> nn.Module:
    """Makes `spare` share `module`'s frozen parameters, since a pretrained base may be large."""
    traits, own = traits_of(module), dict(module.named_parameters())
    for name, value in spare.named_parameters():
        if not value.requires_grad and name not in (*traits.changing_frozen, *traits.travelling):
            value.data = own[name].data
    return spare


class _Trial:
    def __init__(self, layout: Layout, objective: Objective, inputs: Tensor, targets: Tensor) -> None:
        self._layout = layout
        self._objective = objective
        self._batches = (inputs[:4], targets[:4]), (inputs[-4:], targets[-4:])

    @one_thread()
    def spare_that_keeps_apart(self, module: nn.Module, build: Callable[[], nn.Module]) -> nn.Module | None:
        self._weights = self._layout.read(module)
        other = ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(1,))
        try:
            self._layout.write(module, self._weights)
            alone = [self._step(module, *batch, _Turn()) for batch in self._batches]
            spare = build()
            if _trained_tensors(module) & _trained_tensors(spare):
                return None
            self._layout.write(spare, self._weights)  # slow the first time, so not while the other waits
            ours, theirs = _Turn.pair()
            second = other.submit(self._step, spare, *self._batches[1], theirs)
            together = [self._step(module, *self._batches[0], ours), second.result()]
            torch.testing.assert_close(together, alone, rtol=1e-4, atol=1e-7, equal_nan=True)
        except Exception:  # copies that disturb each other may fail in any way
            return None
        else:
            self._layout.write(spare, self._weights)
            return spare
        finally:
            other.shutdown(wait=False)  # Ctrl-C must not wait for a model that is stuck
            module.zero_grad()
            self._layout.write(module, self._weights)

    def _step(self, module: nn.Module, inputs: Tensor, targets: Tensor, turn: "_Turn") -> list[Tensor | None]:
        with torch.enable_grad(), turn:  # a turn that times out may leave gradients off
            self._layout.write(module, self._weights)
            module.train()
            loss = self._objective.loss(module(inputs.clone()), targets)
            loss.backward()
        found = [loss.detach(), *(value.grad for value in module.parameters())]
        module.zero_grad()
        return found


def _trained_tensors(module: nn.Module) -> set[int]:
    tensors = (*(value for value in module.parameters() if value.requires_grad), *module.buffers())
    return {value.data_ptr() for value in tensors if value.layout == torch.strided and value.numel()}


class _Turn(TorchFunctionMode):
    """Makes two threads take turns after each PyTorch call. Each keeps its own generator state."""

    def __init__(self) -> None:
        super().__init__()
        self._other: _Turn | None = None
        self._may_go = threading.Semaphore()
        self._draws = torch.Generator().manual_seed(0).get_state()

    @classmethod
    def pair(cls) -> tuple["_Turn", "_Turn"]:
        first, second = cls(), cls()
        first._other, second._other = second, first
        second._may_go.acquire()
        return first, second

    def __enter__(self) -> "_Turn":
        self._begin()
        super().__enter__()  # type: ignore[no-untyped-call]
        return self

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)  # type: ignore[no-untyped-call]
        if self._other:
            self._other._other = None
            self._other._may_go.release()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if self._other:
            self._draws = torch.get_rng_state()
            self._other._may_go.release()
            self._begin()
        return result

    def _begin(self) -> None:
        if not self._may_go.acquire(timeout=_TURN_WAIT_S):
            raise TimeoutError
        torch.set_rng_state(self._draws)
