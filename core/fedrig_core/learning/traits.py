"""Records what is known about a model, which decides the shortcuts that training and testing may take."""

from dataclasses import dataclass, field

from torch import Tensor, nn

from fedrig_core.learning.model_state import BOOKKEEPING_PREFIX

_ATTRIBUTE = BOOKKEEPING_PREFIX + "traits"
_MODULE_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_BATCH_NORMS = nn.BatchNorm1d, nn.BatchNorm2d
_PLAIN_LAYERS = {
    nn.Sequential, nn.Identity, nn.Flatten, nn.Linear, nn.Conv1d, nn.Conv2d, nn.MaxPool1d, nn.MaxPool2d,
    nn.AvgPool1d, nn.AvgPool2d, nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d, nn.ReLU, nn.LeakyReLU, nn.GELU,
    nn.SiLU, nn.Tanh, nn.Sigmoid, nn.Dropout, nn.LayerNorm, nn.GroupNorm, *_BATCH_NORMS,
}  # fmt: skip


@dataclass(frozen=True)
class Traits:
    """Describes how a model behaves. The defaults fit fedrig's models, and a trial finds a user's."""

    # It keeps no state, survives `copy.deepcopy`, and scores each sample apart from the rest of its batch.
    is_plain: bool = True
    # It has one copy in a process, which runs on one thread and draws from the global generators directly.
    runs_alone: bool = False
    may_mix_devices: bool = True  # in a test batch
    allows_spectral_convolution: bool = True
    travelling: tuple[str, ...] = ()  # frozen parameters and extra state that are sent as buffers are
    constant_buffers: tuple[str, ...] = ()  # which need not be sent
    changing_frozen: tuple[str, ...] = ()  # frozen parameters that its own code writes to
    one_sample_error: str | None = None  # what training raises on a batch of one sample
    output_shape: tuple[int, ...] | None = None  # for each sample
    trial_inputs: Tensor | None = field(default=None, compare=False)


_OWN_MODELS = Traits()


class PlainModule(nn.Module):
    """Marks one of fedrig's own layers as safe in a user's task: it has no state and draws nothing."""


def traits_of(module: nn.Module) -> Traits:
    traits: Traits = vars(module).get(_ATTRIBUTE, _OWN_MODELS)
    return traits


def with_traits(module: nn.Module, traits: Traits) -> nn.Module:
    vars(module)[_ATTRIBUTE] = traits
    return module


def is_made_of_plain_layers(module: nn.Module) -> bool:
    return not has_hooks(module) and all(map(_is_plain_layer, module.modules()))


def draws_nothing(module: nn.Module) -> bool:
    return is_made_of_plain_layers(module) and nn.Dropout not in map(type, module.modules())


def _is_plain_layer(layer: nn.Module) -> bool:
    if isinstance(layer, _BATCH_NORMS) and layer.running_mean is None:
        return False
    if isinstance(layer, nn.Flatten) and layer.start_dim < 1:
        return False
    return type(layer) in _PLAIN_LAYERS or isinstance(layer, PlainModule)


def has_hooks(module: nn.Module) -> bool:
    """Returns whether code is attached to a layer or a parameter, or replaces a layer's method."""
    if any(getattr(nn.modules.module, "_global" + name) for name in _MODULE_HOOKS):
        return True
    for part in module.modules():
        if any(getattr(part, name) for name in _MODULE_HOOKS):
            return True
        if any(callable(value) and hasattr(type(part), name) for name, value in vars(part).items()):
            return True
    return any(value._backward_hooks or value._post_accumulate_grad_hooks for value in module.parameters())
