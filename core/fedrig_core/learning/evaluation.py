"""How good a model is on each device's own test data, and how evenly."""

import copy
import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedrig_core import seeds
from fedrig_core.data.federated import Split
from fedrig_core.learning.convolution import fast_convolutions
from fedrig_core.learning.cores import Crew
from fedrig_core.learning.randomness import RandomStream

HISTOGRAM_BINS = 20
_BIN_EDGES = np.arange(HISTOGRAM_BINS + 1) / HISTOGRAM_BINS  # NumPy's own put 0.6 in the bin below
# Input values in one batch. Images and sequences grow much wider inside a model than rows of a table do.
_BATCH_VALUES, _TABLE_BATCH_VALUES = 50_000, 250_000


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


def evaluate(module: nn.Module, test: Split, crew: Crew | None = None, seed: int = 0) -> Scores:
    """Devices without test data are left out. `seed` is for a model that draws even when it is tested."""
    module.eval()
    samples, crew = int(test.offsets[-1]), crew or Crew(1)
    if samples == 0:
        return Scores(None, None, None, None, 0, [0] * HISTOGRAM_BINS)
    correct = np.empty(samples, dtype=bool)
    is_table = test.x.ndim == 2 and test.x.dtype.kind == "f"
    batch_size = max(1, (_TABLE_BATCH_VALUES if is_table else _BATCH_VALUES) // math.prod(test.x.shape[1:]))
    firsts = range(0, samples, batch_size)
    twins = [_twin(module) for _ in range(min(crew.size, len(firsts)))]

    def score(seat: int, first: int) -> float:
        places = slice(first, min(first + batch_size, samples))
        inputs, labels = test.take(places)
        draws = RandomStream(seeds.draw_bits(seed, "model in evaluation", 0, first))
        with torch.no_grad(), fast_convolutions(module), draws.drawing():
            logits = twins[seat](inputs)
        correct[places], loss = _judge(logits, labels)
        return loss

    total_loss = sum(crew.map(score, firsts))
    counts = test.counts
    accuracies = np.add.reduceat(correct, test.offsets[:-1][counts > 0], dtype=np.int64) / counts[counts > 0]
    return Scores(
        accuracy=float(accuracies.mean()),
        weighted_accuracy=int(np.count_nonzero(correct)) / samples,
        jain=jain_index(accuracies),
        loss=total_loss / samples if math.isfinite(total_loss) else None,
        evaluated_devices=len(accuracies),
        accuracy_histogram=np.histogram(accuracies, _BIN_EDGES)[0].tolist(),
    )


def _twin(module: nn.Module) -> nn.Module:
    """A copy for one thread, since a forward pass may write attributes. The parameters are shared."""
    return copy.deepcopy(module, {id(value): value for value in module.parameters()})


def _judge(logits: Tensor, labels: Tensor) -> tuple[NDArray[np.bool_], float]:
    """Which predictions are right, and the summed cross-entropy."""
    by_class = logits.T.contiguous()  # reducing short rows is several times slower
    behind = by_class - by_class.amax(0)
    label_behind = behind.gather(0, labels[None])[0]
    gaps, correct = behind.numpy(), label_behind.numpy() == 0
    if np.count_nonzero(gaps == 0) > len(labels) or np.isnan(gaps).any():
        # A tie goes to the first class. A row of NaN is never right, or a diverged model would score.
        best, predicted = logits.max(1)
        correct = ((predicted == labels) & best.isfinite()).numpy()
    return correct, float(behind.exp_().sum(0).log_().sub_(label_behind).sum(dtype=torch.float64))
