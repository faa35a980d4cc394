"""How good a model is on each device's own test data, and how evenly."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn.functional import cross_entropy

from fedrig_core.data.federated import Split

HISTOGRAM_BINS = 20
_BATCH_VALUES = 200_000  # input values in one batch: bounds memory, whatever a sample's size


@dataclass(frozen=True)
class Scores:
    accuracy: float | None  # the mean over devices
    weighted_accuracy: float | None  # the mean over samples
    jain: float | None
    loss: float | None  # the mean over samples; None if it is not finite
    evaluated_devices: int
    accuracy_histogram: list[int]  # devices in equal bins from 0 to 1


def jain_index(values: NDArray[np.float64]) -> float | None:
    if not np.all(np.isfinite(values)) or np.any(values < 0):
        raise ValueError("Jain's index needs finite values that are not negative")
    if not values.any():
        return None
    scaled = values / values.max()  # keeps the squares of tiny values from vanishing
    return float(scaled.sum() ** 2 / (len(scaled) * np.square(scaled).sum()))


@torch.no_grad()
def evaluate(module: nn.Module, test: Split) -> Scores:
    """Devices without test data are left out."""
    module.eval()
    samples = int(test.offsets[-1])
    if samples == 0:
        return Scores(None, None, None, None, 0, [0] * HISTOGRAM_BINS)
    correct = np.empty(samples, dtype=bool)
    total_loss = 0.0
    batch_size = max(1, _BATCH_VALUES // math.prod(test.x.shape[1:]))
    for first in range(0, samples, batch_size):
        inputs, labels = test.take(slice(first, min(first + batch_size, samples)))
        logits = module(inputs)
        # argmax would call a row of NaN class 0, and a diverged model would score by chance.
        best, predicted = logits.max(1)
        correct[first : first + batch_size] = ((predicted == labels) & best.isfinite()).numpy()
        total_loss += float(cross_entropy(logits, labels, reduction="sum"))
    counts = test.counts
    right = np.diff(np.concatenate([[0], correct.cumsum()])[test.offsets])
    accuracies = right[counts > 0] / counts[counts > 0]
    return Scores(
        accuracy=float(accuracies.mean()),
        weighted_accuracy=float(correct.mean()),
        jain=jain_index(accuracies),
        loss=total_loss / samples if math.isfinite(total_loss) else None,
        evaluated_devices=len(accuracies),
        accuracy_histogram=np.histogram(accuracies, HISTOGRAM_BINS, (0, 1))[0].tolist(),
    )
