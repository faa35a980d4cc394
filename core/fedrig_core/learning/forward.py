"""Runs a model on a batch, in the same way for training and for evaluation."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from fedrig_core.draws import seeded
from fedrig_core.learning.randomness import CPU, RandomStream
from fedrig_core.learning.traits import draws_nothing, traits_of


class Forward:
    """Runs the forward pass of `module` or of its copies, with fast convolutions and seeded draws."""

    def __init__(self, module: nn.Module, convolutions: AbstractContextManager[object]) -> None:
        traits = traits_of(module)
        self._convolutions, self._output_shape = convolutions, traits.output_shape
        self._has_encoder = bool(_encoders(module))
        self._needs_stream = not (traits.runs_alone or draws_nothing(module))

    def stream(self, bits: int, processor: torch.device = CPU) -> RandomStream | None:
        return RandomStream(bits, processor) if self._needs_stream else None

    def __call__(self, module: nn.Module, inputs: Tensor, draws: RandomStream | None) -> Tensor:
        # In evaluation mode an encoder gives 0 for padding, but only while nothing intercepts its functions.
        may_intercept = not self._has_encoder or all(each.training for each in _encoders(module))
        with (
            self._convolutions if may_intercept else nullcontext(),
            draws.drawing(lends=may_intercept) if draws else nullcontext(),
        ):
            outputs: Tensor = module(inputs)
        if self._output_shape is not None and inputs.shape[0] == 1:
            return with_batch_axis(outputs, self._output_shape)
        return outputs


def _encoders(module: nn.Module) -> list[nn.Module]:
    return [layer for layer in module.modules() if isinstance(layer, nn.TransformerEncoder)]


def with_batch_axis(lone_outputs: Tensor, output_shape: tuple[int, ...]) -> Tensor:
    """Restores the batch axis of a single sample's outputs, if the model's `squeeze()` removed it."""
    return lone_outputs if lone_outputs.ndim > len(output_shape) else lone_outputs.reshape(1, *output_shape)


def backward_graph(value: Tensor) -> set[Any]:
    """Returns the steps of `value`'s backward pass. A step that ends at a tensor has it as `variable`."""
    steps, seen = [value.grad_fn], set()
    while steps:
        if (step := steps.pop()) and step not in seen:
            seen.add(step)
            steps += [earlier for earlier, _ in step.next_functions]
    return seen


def seeded_throughout(module: nn.Module, bits: int) -> AbstractContextManager[object]:
    """Seeds the global generators for a model that is not plain. No other thread may be running one."""
    return nullcontext() if traits_of(module).is_plain else seeded(bits)


@contextmanager
def lone_sample(module: nn.Module) -> Iterator[None]:
    """Makes a batch norm use its running statistics when it gets only one value for each channel."""

    def choose(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        layer.train(inputs[0].numel() > inputs[0].shape[1])

    with ExitStack() as undo:
        for layer in module.modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer.training:
                undo.enter_context(layer.register_forward_pre_hook(choose))
                undo.callback(layer.train)
        yield
