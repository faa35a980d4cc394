"""Computes the loss over many batches, as if all their samples were one batch."""

import math

import torch
from torch import Tensor

from fedrig_core.learning.objective import Objective

_ROUNDING = 1e-6


class LossTotal:
    """A user's loss may weigh classes or skip padding, so the mean of its batches is not the whole's."""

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
        self._waiting.append((outputs.clone(), targets))  # the model may fill the same tensor again
        self._waiting_samples += len(targets)
        if self._waiting_samples >= most_samples:
            self._add_waiting()

    def mean(self) -> float:
        self._add_waiting()
        return self._sum / max(self._count, 1)

    def _add_waiting(self) -> None:
        if not self._waiting:
            return
        whole = self._summed(*map(torch.cat, zip(*self._waiting, strict=True)))
        if len(self._waiting) > 1 and min(len(targets) for _, targets in self._waiting) > 1:
            # Where the two agree, the batches' sum keeps the rounding that stored runs have.
            by_batch = sum(self._summed(*batch) for batch in self._waiting)
            whole = by_batch if math.isclose(by_batch, whole, rel_tol=_ROUNDING) else whole
        self._sum += whole
        self._waiting, self._waiting_samples = [], 0

    def _summed(self, outputs: Tensor, targets: Tensor) -> float:
        return float(self._objective.loss(outputs, targets) * len(targets))


def in_full_precision(outputs: Tensor) -> Tensor:
    """Under autocast a model gives 16 bits, in which a sum over many samples would keep three digits."""
    return outputs.float() if outputs.dtype in (torch.bfloat16, torch.float16) else outputs
