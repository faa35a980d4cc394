"""Converts the state of a user's combiner or optimiser to the tensors that a checkpoint holds, and back."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedrig_core.user_code.hook_values import copy_tensors

_UNPACK: dict[str, Callable[[Tensor], object]] = {
    "tensor": Tensor.clone,
    "array": lambda value: value.numpy().copy(),
    "numpy number": lambda value: value.numpy()[()],
    "number": Tensor.item,
    "none": lambda value: None,
}


def pack(state: object, what: str) -> dict[str, Tensor]:
    """Returns a copy whose names begin with each value's kind. A state of None counts as empty."""
    if state is None:
        return {}
    if not isinstance(state, Mapping) or not all(isinstance(name, str) for name in state):
        raise ValueError(f"{what} should be a dict whose keys are strings")
    packed = {}
    for name, value in state.items():
        try:
            kind, tensor = _as_tensor(value)
        except TypeError as error:
            raise ValueError(f"{name!r} in {what} should be a tensor, a NumPy array or a number") from error
        packed[f"{kind}/{name}"] = tensor
    return copy_tensors(packed, what)


def unpack(packed: Mapping[str, Tensor]) -> dict[str, Any]:
    """Returns a copy of the state that `pack` was given."""
    entries = ((key.partition("/"), value) for key, value in packed.items())
    return {name: _UNPACK[kind](value) for (kind, _, name), value in entries}


def _as_tensor(value: object) -> tuple[str, Tensor]:
    match value:
        case Tensor():
            return "tensor", value
        case None:
            return "none", torch.zeros(1)
        case np.ndarray():
            kind = "array"
        case np.generic():
            kind = "numpy number"
        case int() | float():
            kind = "number"
        case _:
            raise TypeError
    return kind, torch.from_numpy(np.array(value))
