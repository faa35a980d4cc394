"""Tells a hook or a part where in the run it is being called."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from fedrig_core import seeds


@dataclass(frozen=True, slots=True, kw_only=True)
class Context:
    """The round, and the device if the call concerns one. It also gives seeded draws and parameter names."""

    seed: int
    round: int
    model_version: int  # the number of rounds that had succeeded before this one
    device: int | None = None
    device_class: str | None = None
    staleness: int = 0  # the versions that the model has gained since. Only the server knows it
    shapes: Mapping[str, torch.Size] = field(default_factory=dict, repr=False)  # of the trainable parameters

    def generator(self, purpose: str) -> torch.Generator:
        """Returns a new generator, whose draws follow from the seed, `purpose`, the round and the device."""
        owner = "server" if self.device is None else "device"
        bits = seeds.draw_bits(self.seed, f"{owner} context {purpose}", self.round, self.device or 0)
        return torch.Generator().manual_seed(bits)

    def named(self, vector: Tensor) -> dict[str, Tensor]:
        """Returns views of a vector of trainable parameters, under the names that the model gives them."""
        return named_views(vector, self.shapes)


def named_views(vector: Tensor, shapes: Mapping[str, torch.Size]) -> dict[str, Tensor]:
    sizes = [math.prod(shape) for shape in shapes.values()]
    if not isinstance(vector, Tensor) or vector.shape != (sum(sizes),):
        raise ValueError(f"named takes a vector of {sum(sizes):,} values, such as model.parameters")
    parts = zip(shapes.items(), vector.split(sizes), strict=True)
    return {name: part.view(shape) for (name, shape), part in parts}
