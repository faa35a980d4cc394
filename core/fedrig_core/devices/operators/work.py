"""Defines the work of a training step, by kind of operator. It is the same on every machine."""

from collections.abc import Mapping
from dataclasses import dataclass

# What is counted, and what a message calls it. A MAC is one multiplication with its addition.
KINDS = {
    "dense_macs": "the arithmetic of dense convolutions",
    "dense_outputs": "the outputs of dense convolutions",
    "grouped_macs": "the arithmetic of grouped convolutions",
    "grouped_outputs": "the outputs of grouped convolutions",
    "groups": "the groups of grouped convolutions",
    "product_macs": "matrix products",
    "other_outputs": "memory traffic",
    "trained_parameters": "the trained parameters",
    "operators": "calling operators",
}
ByKind = Mapping[str, float]


@dataclass(frozen=True)
class Work:
    """Holds the counts of one batch, and names any unusual operators among them, such as `conv3d`."""

    batch_size: float
    counts: ByKind
    unusual_operators: tuple[str, ...] = ()


@dataclass(frozen=True)
class GrowingWork:
    """Gives the work at any batch size, as a fixed part and a part for each sample."""

    fixed: ByKind
    per_sample: ByKind
    unusual_operators: tuple[str, ...]

    def at(self, batch_size: float) -> Work:
        counts = {kind: self.fixed[kind] + batch_size * self.per_sample[kind] for kind in KINDS}
        return Work(batch_size, counts, self.unusual_operators)


@dataclass(frozen=True)
class ModelWork:
    """Holds a model's work in a whole training step, and in its forward pass alone."""

    step: GrowingWork
    forward: GrowingWork
