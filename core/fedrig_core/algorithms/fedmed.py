"""FedMed: the unweighted median of each coordinate (Yin et al., 2018)."""

import tempfile
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from fedrig_core.algorithms.fedavg import FedAvg, Update, model_of
from fedrig_core.learning.weights import Weights

_BLOCK_BYTES = 32_000_000


class FedMed(FedAvg):
    name = "fedmed"
    label = "FedMed"

    def aggregate(self, model: Weights, updates: Iterable[Update], population_weight: float) -> Weights:
        size, item_bytes = model.parameters.numel(), model.parameters.element_size()
        buffers = []
        # A hundred large models outgrow memory, so they wait on disk and return a few columns at a time.
        folder = str(self.scratch_dir) if self.scratch_dir else None
        with tempfile.SpooledTemporaryFile(_BLOCK_BYTES, dir=folder) as rows:
            for update in updates:
                weights = model_of(update.reply)
                rows.write(weights.parameters.contiguous().numpy().data)
                buffers.append(weights.buffers)
            parameters = torch.empty_like(model.parameters)
            width = max(1, _BLOCK_BYTES // (len(buffers) * item_bytes))
            for first in range(0, size, width):
                block = np.empty((len(buffers), min(width, size - first)), parameters.numpy().dtype)
                for row, values in enumerate(block):
                    rows.seek((row * size + first) * item_bytes)
                    rows.readinto(values.data)
                parameters[first : first + width] = _median(torch.from_numpy(block))
        stacks = {name: torch.stack([each[name] for each in buffers]) for name in model.buffers}
        return Weights(parameters, {name: _combine_buffer(stack) for name, stack in stacks.items()})


def _combine_buffer(stack: Tensor) -> Tensor:
    return _median(stack) if stack.is_floating_point() else stack.amax(0)


def _median(rows: Tensor) -> Tensor:
    """Unlike `torch.median`, an even count gives the mean of the middle two."""
    ordered = np.sort(rows.numpy(), axis=0)
    middle = (ordered[(len(rows) - 1) // 2].astype(np.float64) + ordered[len(rows) // 2]) / 2
    return torch.as_tensor(middle).to(rows.dtype)
