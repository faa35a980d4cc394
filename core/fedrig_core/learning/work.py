"""Counts the arithmetic in a model's training, which unlike its time is the same on every machine."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from fedrig_core.draws import seeded
from fedrig_core.learning.traits import traits_of
from fedrig_core.learning.weights import borrowing

# One training step of the FEMNIST CNN at batch size 10, which is the step that the phones were timed on.
REFERENCE_STEP_FLOPS = 1_020_170_240
MIN_RELATIVE_WORK = 0.01


def flops_per_sample(
    module: nn.Module, sample_shape: tuple[int, ...], dtype: torch.dtype = torch.float32
) -> float:
    """Counts the operations of a forward and a backward pass. The module is left as it was."""
    inputs = counted_samples(module, sample_shape, dtype)
    with being_counted(module), _Counter() as counter:
        module(inputs).sum().backward()
    return float(counter.flops / len(inputs))


def counted_samples(module: nn.Module, sample_shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """Returns a batch to count the work on. It has two samples, since BatchNorm refuses a single one."""
    inputs = traits_of(module).trial_inputs
    return torch.zeros(2, *sample_shape, dtype=dtype) if inputs is None else inputs[:2].clone()


@contextmanager
def being_counted(module: nn.Module) -> Iterator[None]:
    """Lets the block train `module` with operators that a counter can see, and then puts it back."""
    # oneDNN's fused LSTM is invisible to a counter.
    unfused = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)
    with borrowing(module), seeded(0), uncompiled(), unfused:
        module.train()
        yield


def uncompiled() -> AbstractContextManager[object]:
    """Returns a context in which `torch.compile` does nothing, without importing the slow compiler."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


class OperatorWatcher(TorchDispatchMode):
    """Sees every operator that runs, without the seconds of importing the compiler."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False


class _Counter(OperatorWatcher):
    """Counts operations as `FlopCounterMode` does."""

    def __init__(self) -> None:
        from torch.utils.flop_counter import flop_registry  # slow too, and many runs count nothing

        super().__init__()  # type: ignore[no-untyped-call]
        self._formulas = flop_registry
        self.flops = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, formula = kwargs or {}, self._formulas.get(func.overloadpacket)
        if formula is None:
            with self:
                result = func.decompose(*args, **kwargs)
            return func(*args, **kwargs) if result is NotImplemented else result
        result = func(*args, **kwargs)
        self.flops += formula(*args, **kwargs, out_val=result)
        return result
