"""Computes the loss over many batches, as if all their samples were one batch."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from fedrig_core.learning.objective import Objective

_ROUNDING = 1e-6


class LossTotal:
    """Adds up a loss. A user's may weigh classes or skip padding, so batches are joined for it."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._sum, self._count = 0.0, 0
        self._waiting: list[tuple[Tensor, Tensor]] = []
        self._waiting_samples = 0

    def add(self, outputs: Tensor, targets: Tensor) -> None:
        outputs, most_samples = in_full_precision(outputs), self._objective.most_loss_samples
        self._count += self._objective.count(targets)
        if most_samples is None:
            self._sum += float(self._objective.summed_loss(outputs, targets))
            return
        # A limit of 1 is for a loss that reads the last forward pass, and so needs that batch whole.
        parts = 1 if most_samples == 1 else math.ceil(len(targets) / most_samples)
        for part, own in zip(outputs.tensor_split(parts), targets.tensor_split(parts), strict=True):
            if self._waiting_samples + len(own) > most_samples:
                self._add_waiting()
            self._waiting.append((part.clone(), own))  # the model may fill the same tensor again
            self._waiting_samples += len(own)
        if self._waiting_samples >= most_samples:
            self._add_waiting()

    def mean(self) -> float:
        self._add_waiting()
        return self._sum / max(self._count, 1)

    def _add_waiting(self) -> None:
        if not self._waiting:
            return
        batches, self._waiting, self._waiting_samples = self._waiting, [], 0
        outputs, targets = joined(batches)
        sizes = [len(own) for _, own in batches]
        if any(part.shape[1:] != outputs.shape[1:] for part, _ in batches):
            by_batch = sum(self._summed(*batch) for batch in batches)
            padded = sum(map(self._summed, outputs.split(sizes), targets.split(sizes)))
            skips_padding = math.isclose(padded, by_batch, rel_tol=10 * _ROUNDING)
            self._sum += self._summed(outputs, targets) if skips_padding else by_batch
            return
        whole = self._summed(outputs, targets)
        if len(batches) > 1 and min(sizes) > 1:
            # Where the two agree, the batches' sum keeps the rounding that stored runs have.
            by_batch = sum(self._summed(*batch) for batch in batches)
            whole = by_batch if math.isclose(by_batch, whole, rel_tol=_ROUNDING) else whole
        self._sum += whole

    def _summed(self, outputs: Tensor, targets: Tensor) -> float:
        return float(self._objective.loss(outputs, targets) * len(targets))


def joined(batches: Sequence[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """Concatenates the batches' outputs and targets. Shorter outputs are padded with 0."""
    outputs, targets = zip(*batches, strict=True)
    shape = [max(sizes) for sizes in zip(*{part.shape[1:] for part in outputs}, strict=True)]
    whole, first = outputs[0].new_zeros(sum(map(len, outputs)), *shape), 0
    for part in outputs:
        whole[(slice(first, first := first + len(part)), *map(slice, part.shape[1:]))] = part
    return whole, torch.cat(targets)


def in_full_precision(outputs: Tensor) -> Tensor:
    """Converts 16-bit outputs to float32, since a 16-bit sum would keep only three digits."""
    return outputs.float() if outputs.dtype in (torch.bfloat16, torch.float16) else outputs
