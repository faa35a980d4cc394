"""Runs a model on a batch, in the same way for training and for evaluation."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

from torch import Tensor, nn

from fedrig_core.learning.randomness import RandomStream
from fedrig_core.learning.traits import traits_of
from fedrig_core.own.draws import Draws


def forward(
    module: nn.Module, inputs: Tensor, draws: RandomStream, convolutions: AbstractContextManager[object]
) -> Tensor:
    traits = traits_of(module)
    with convolutions, nullcontext() if traits.runs_alone else draws.drawing():
        outputs: Tensor = module(inputs)
    if len(inputs) == 1 and traits.output_shape is not None:
        return outputs.reshape(1, *traits.output_shape)  # `squeeze()` takes the batch's axis away too
    return outputs


def seeded_throughout(module: nn.Module, bits: int) -> AbstractContextManager[object]:
    """Seeds the global generators for a model that runs alone. Any other draws only inside `forward`."""
    return Draws(bits).drawing() if traits_of(module).runs_alone else nullcontext()


@contextmanager
def lone_sample(module: nn.Module) -> Iterator[None]:
    """One value has no variance, so a batch norm that gets no more for each channel takes its running one."""

    def choose(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        layer.train(inputs[0].numel() > inputs[0].shape[1])

    with ExitStack() as undo:
        for layer in module.modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm) and layer.training:
                undo.enter_context(layer.register_forward_pre_hook(choose))
                undo.callback(layer.train)
        yield
