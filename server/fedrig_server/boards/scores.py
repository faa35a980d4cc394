"""Joins scores that were taken in several places into those of the whole population."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedrig_core.learning.evaluation import BIN_EDGES, HISTOGRAM_BINS, Scores


@dataclass(frozen=True)
class Part:
    """Holds the scores on the test samples that the server or one board has."""

    holder: str
    samples: int
    scores: Scores


def one_device(accuracy: float | None, loss: float | None, metrics: dict[str, float]) -> Scores:
    histogram = np.histogram([] if accuracy is None else [accuracy], BIN_EDGES)[0].tolist()
    return Scores(accuracy, accuracy, 1.0 if accuracy else None, loss, 1, histogram, metrics)


def join(parts: Sequence[Part], powers: Mapping[str, int]) -> Scores:
    """Returns the scores that evaluating all the parts' samples in one place would give.

    A metric in `powers` is a root of a mean of that power. Any other is some function of all the samples,
    such as F1, which no sum of parts gives. So it stays apart, under its holder's name.
    """
    parts = [part for part in parts if part.samples]

    def over_samples(values: Sequence[float | None], power: int = 1) -> float | None:
        known = np.array([math.nan if value is None else value for value in values])
        with np.errstate(over="ignore"):
            mean = np.average(known**power, weights=[part.samples for part in parts]) if parts else math.nan
        return float(mean ** (1 / power)) if math.isfinite(mean) else None

    metrics = {
        f"{name} ({part.holder})": value
        for part in parts
        for name, value in part.scores.metrics.items()
        if name not in powers
    }
    for name, power in powers.items():
        if (value := over_samples([part.scores.metrics.get(name) for part in parts], power)) is not None:
            metrics[name] = value
    scores = [part.scores for part in parts]
    devices = sum(each.evaluated_devices for each in scores)
    weighted_accuracy = over_samples([each.weighted_accuracy for each in scores])
    sums = [(each.accuracy or 0.0) * each.evaluated_devices for each in scores]
    # Jain's index is (Σa)² / (n Σa²), so each part's gives its Σa² back.
    squares = sum(
        total**2 / (each.evaluated_devices * each.jain)
        for total, each in zip(sums, scores, strict=True)
        if each.jain
    )
    histogram = [sum(each.accuracy_histogram[at] for each in scores) for at in range(HISTOGRAM_BINS)]
    return Scores(
        accuracy=None if weighted_accuracy is None else sum(sums) / devices,
        weighted_accuracy=weighted_accuracy,
        jain=min(1.0, sum(sums) ** 2 / (devices * squares)) if squares else None,
        loss=over_samples([each.loss for each in scores]),
        evaluated_devices=devices,
        accuracy_histogram=histogram,
        metrics=metrics,
    )
