"""Noticing what a hook of a user's algorithm leaves on `self`, and seeding the generators kept there."""

import random
from collections import deque
from collections.abc import Collection, Iterable, Mapping

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn


def snapshot(algorithm: object, ignored: Collection[str]) -> dict[str, object]:
    """Returns a value for each attribute, which is equal to a later one unless the attribute has changed.

    Attributes of the user's classes count too, since all their instances in a process share those.
    """
    attributes: dict[str, object] = {}
    for kind in reversed(type(algorithm).__mro__):
        if not kind.__module__.startswith("fedrig_core."):
            attributes |= {name: value for name, value in vars(kind).items() if not name.startswith("__")}
    attributes |= vars(algorithm)
    module = type(algorithm).__module__
    return {name: _contents(value, module, ()) for name, value in attributes.items() if name not in ignored}


def _contents(value: object, users_module: str, parents: tuple[int, ...]) -> object:
    if id(value) in parents or isinstance(value, BaseModel):  # the experiment and its parts are frozen
        return id(value)
    parts: Iterable[object]
    if isinstance(value, Tensor):
        value = value.detach().to_dense().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
    if isinstance(value, np.ndarray):
        return hash(value.tobytes())
    if isinstance(value, Mapping):
        parts = value.items()
    elif isinstance(value, list | tuple | set | deque):
        parts = value
    elif isinstance(value, nn.Module):
        parts = value.state_dict().values()
    elif type(value).__module__ == users_module and hasattr(value, "__dict__"):
        parts = vars(value).items()
    else:
        return repr(value)
    return [_contents(part, users_module, (*parents, id(value))) for part in parts]


def reseeded(value: object, seed: int) -> object | None:
    """Returns a new random generator of the same kind as `value`, or None if that is no generator."""
    match value:
        case torch.Generator():
            return torch.Generator(value.device).manual_seed(seed)
        case np.random.Generator():
            return np.random.default_rng(seed)
        case np.random.RandomState():
            return np.random.RandomState(seed % 2**32)
        case random.Random():
            return random.Random(seed)
    return None
