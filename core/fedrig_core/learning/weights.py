"""A model as one vector of trainable parameters, and its buffers."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Weights:
    parameters: Tensor
    buffers: Mapping[str, Tensor] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        return self.parameters.nbytes + sum(value.nbytes for value in self.buffers.values())


class Layout:
    """Where each of a module's tensors lies in `Weights`. Frozen parameters never travel."""

    def __init__(self, module: nn.Module) -> None:
        self.shapes = {name: value.shape for name, value in module.named_parameters() if value.requires_grad}
        self._sizes = [math.prod(shape) for shape in self.shapes.values()]
        self.parameter_count = sum(self._sizes)
        saved = module.state_dict()
        self.buffer_names = [name for name, _ in module.named_buffers() if name in saved]

    def split(self, vector: Tensor) -> list[Tensor]:
        """Views of `vector`, one for each trainable tensor."""
        parts = zip(vector.split(self._sizes), self.shapes.values(), strict=True)
        return [part.view(shape) for part, shape in parts]

    def named(self, weights: Weights) -> dict[str, Tensor]:
        return {**dict(zip(self.shapes, self.split(weights.parameters), strict=True)), **weights.buffers}

    def gather(self, tensors: Mapping[str, Tensor]) -> Weights:
        """A copy of the tensors that travel, taken from a state dict."""
        parameters = torch.cat([tensors[name].reshape(-1) for name in self.shapes]).cpu()
        return Weights(parameters, {name: tensors[name].to("cpu", copy=True) for name in self.buffer_names})

    def read(self, module: nn.Module) -> Weights:
        return self.gather(module.state_dict())

    def write(self, module: nn.Module, weights: Weights) -> None:
        module.load_state_dict(self.named(weights), strict=False)


def model_sha256(state_dict: Mapping[str, Tensor]) -> str:
    """A digest of names and values that does not depend on any file format."""
    digest = hashlib.sha256()
    for name, value in sorted(state_dict.items()):
        digest.update(name.encode())
        bits = value.view(torch.int16) if value.dtype == torch.bfloat16 else value  # which NumPy lacks
        digest.update(bits.contiguous().numpy().tobytes())
    return digest.hexdigest()
