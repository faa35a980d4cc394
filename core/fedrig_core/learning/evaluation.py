"""How good a model is on each device's own test data, and how evenly."""

import copy
import math
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedrig_core import seeds
from fedrig_core.data.federated import Split
from fedrig_core.learning.convolution import fast_convolutions
from fedrig_core.learning.cores import Crew
from fedrig_core.learning.objective import CLASSIFICATION, Objective, top_class_is_right
from fedrig_core.learning.randomness import RandomStream

HISTOGRAM_BINS = 20
_BIN_EDGES = np.arange(HISTOGRAM_BINS + 1) / HISTOGRAM_BINS  # NumPy's own put 0.6 in the bin below
# Input values in one batch. Images and sequences grow much wider inside a model than rows of a table do.
_BATCH_VALUES, _TABLE_BATCH_VALUES = 50_000, 250_000
_MOST_SAMPLES = 5_000  # however narrow they are
_NARROW_LAYERS = (nn.Sequential, nn.Flatten, nn.Linear, nn.ReLU)


@dataclass(frozen=True)
class Scores:
    accuracy: float | None  # the mean over devices
    weighted_accuracy: float | None  # the mean over samples
    jain: float | None
    loss: float | None  # the mean over samples; None if it is not finite
    evaluated_devices: int
    accuracy_histogram: list[int]  # devices in equal bins from 0 to 1
    metrics: dict[str, float] = field(default_factory=dict)  # those that are finite


def jain_index(values: NDArray[np.float64]) -> float | None:
    if not np.all(np.isfinite(values)) or np.any(values < 0):
        raise ValueError("Jain's index needs finite values that are not negative")
    if not values.any():
        return None
    scaled = values / values.max()  # keeps the squares of tiny values from vanishing
    return float(scaled.sum() ** 2 / (len(scaled) * np.square(scaled).sum()))


def evaluate(
    module: nn.Module,
    test: Split,
    crew: Crew | None = None,
    seed: int = 0,
    objective: Objective = CLASSIFICATION,
) -> Scores:
    """Devices without test data are left out. `seed` is for a model that draws even when it is tested."""
    module.eval()
    samples, crew = int(test.offsets[-1]), crew or Crew(1)
    if samples == 0:
        return Scores(None, None, None, None, 0, [0] * HISTOGRAM_BINS)
    correct, predictions = np.zeros(samples), np.ones(samples, dtype=np.int64)
    is_table = test.x.ndim == 2 and test.x.dtype.kind == "f"
    stays_narrow = is_table or all(type(layer) in _NARROW_LAYERS for layer in module.modules())
    values = _TABLE_BATCH_VALUES if stays_narrow else _BATCH_VALUES
    batch_size = objective.test_batch or min(_MOST_SAMPLES, max(1, values // math.prod(test.x.shape[1:])))
    firsts = range(0, samples, batch_size)
    twins = [_twin(module) for _ in range(min(crew.size, len(firsts)))]
    kept: dict[int, tuple[Tensor, Tensor]] = {}

    @torch.no_grad()
    def score(seat: int, first: int) -> float:
        places = slice(first, min(first + batch_size, samples))
        inputs, targets = test.take(places)
        draws = RandomStream(seeds.draw_bits(seed, "model in evaluation", 0, first))
        with fast_convolutions(module), draws.drawing():
            outputs = twins[seat](inputs)
        if objective.metrics:
            kept[first] = outputs, targets
        if objective.is_cross_entropy and objective.correct is top_class_is_right:
            correct[places], loss = _judge(outputs, targets)
            return loss
        if objective.correct is not None:
            correct[places] = objective.correct(outputs, targets).numpy()
        if objective.predictions is not None:
            predictions[places] = objective.predictions(targets).numpy()
        return float(objective.summed_loss(outputs, targets))

    loss = _finite(sum(crew.map(score, firsts)) / max(1, int(predictions.sum())))
    metrics = _metrics(objective, [kept[first] for first in sorted(kept)])
    starts = test.offsets[:-1][test.counts > 0]
    right, counts = np.add.reduceat(correct, starts), np.add.reduceat(predictions, starts)
    accuracies = right[counts > 0] / counts[counts > 0]
    if objective.correct is None or not len(accuracies):
        return Scores(None, None, None, loss, len(accuracies), [0] * HISTOGRAM_BINS, metrics)
    return Scores(
        accuracy=float(accuracies.mean()),
        weighted_accuracy=float(right.sum() / counts.sum()),
        jain=jain_index(accuracies),
        loss=loss,
        evaluated_devices=len(accuracies),
        accuracy_histogram=np.histogram(accuracies, _BIN_EDGES)[0].tolist(),
        metrics=metrics,
    )


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _metrics(objective: Objective, batches: list[tuple[Tensor, Tensor]]) -> dict[str, float]:
    """On all the data at once: the mean of batches' RMSE or F1 is not the whole's."""
    if not batches:
        return {}
    outputs, targets = (torch.cat(column) for column in zip(*batches, strict=True))
    if not outputs.isfinite().all():  # a diverged model has no score, and scikit-learn's metrics would raise
        return {}
    values = {name: float(metric(outputs, targets)) for name, metric in objective.metrics.items()}
    return {name: value for name, value in values.items() if math.isfinite(value)}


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
        correct = top_class_is_right(logits, labels).numpy()
    return correct, float(behind.exp_().sum(0).log_().sub_(label_behind).sum(dtype=torch.float64))
