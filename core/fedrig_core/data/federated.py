"""Divides a data set among devices, and gives access to each device's samples."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedrig_core.data.fields import as_batch, torch_dtype
from fedrig_core.data.partition import Indices, deal_test, deal_training
from fedrig_core.data.prepared import Prepared, Samples
from fedrig_core.errors import ExperimentError
from fedrig_core.experiment.schema import Data


class SampleReader(ABC):
    """Reads samples of which the prepared data holds only an index."""

    @abstractmethod
    def read(self, entries: NDArray[Any], bits: int | None) -> tuple[NDArray[Any], NDArray[Any]]:
        """Returns the inputs and targets for rows of the index. `bits` seeds any random transform.

        Without it, a sample is the same at every read.
        """


# From stored samples to what the model takes, each on its own.
ToInputs = Callable[[Tensor], Tensor] | SampleReader


@dataclass(frozen=True)
class Split:
    """Holds all devices' training samples, or all their test samples.

    Device `i` holds places `offsets[i]` up to `offsets[i + 1]`. `rows` maps places to rows of `x`.
    """

    x: NDArray[Any]
    y: NDArray[Any]
    offsets: Indices
    rows: Indices | None  # None where the data is stored in device order
    to_inputs: ToInputs

    @property
    def counts(self) -> Indices:
        return np.diff(self.offsets)

    @property
    def is_one_array(self) -> bool:
        """Whether `x` holds the inputs as they are, and neither their fields nor an index."""
        return not (self.x.dtype.names or isinstance(self.to_inputs, SampleReader))

    def rows_at(self, places: Indices) -> Indices:
        """Returns the rows of `x` and `y` that hold the samples at these places in device order."""
        return places if self.rows is None else self.rows[places]

    def label_counts(self, most_labels: int) -> Indices | None:
        """Counts the samples by device and label. Returns None without labels, or with too many."""
        labels = self.y[: self.offsets[-1]] if self.rows is None else self.y[self.rows]
        if not has_labels(labels) or (width := int(labels.max()) + 1) > most_labels:
            return None
        devices = len(self.counts)
        cells = np.repeat(np.arange(devices) * width, self.counts) + labels
        return np.bincount(cells, minlength=devices * width).reshape(devices, width)

    def take(self, places: Indices | slice, bits: int | None = None) -> tuple[Tensor, Tensor]:
        """Returns a batch's inputs and targets. `bits` seeds the augmentation of lazily read samples."""
        rows = places if self.rows is None else self.rows[places]
        if isinstance(self.to_inputs, SampleReader):
            inputs, targets = self.to_inputs.read(self.x[rows], bits)
            return as_batch(inputs), as_batch(targets)
        labels = np.array(self.y[rows])  # first, so that a place out of range is an error
        if self.x.dtype.names:
            return as_batch(self.x[rows]), torch.from_numpy(labels)
        # PyTorch aligns its own memory, and a matrix product's rounding may depend on alignment.
        stored = torch.empty((len(labels), *self.x.shape[1:]), dtype=torch_dtype(self.x.dtype))
        if isinstance(rows, slice):
            stored.numpy()[:] = self.x[rows]
        else:
            self.x.take(rows, axis=0, out=stored.numpy(), mode="wrap")  # the default mode copies twice
        return self.to_inputs(stored), torch.from_numpy(labels)

    def shard(self, device: int) -> "Shard":
        return Shard(self, int(self.offsets[device]), int(self.offsets[device + 1]))


def has_labels(y: NDArray[Any]) -> bool:
    return y.ndim == 1 and y.dtype.kind in "iu"


@dataclass(frozen=True)
class Shard:
    """Gives access to one device's samples in a `Split`."""

    split: Split
    first: int
    end: int

    def __len__(self) -> int:
        return self.end - self.first

    def batch(self, positions: Indices, bits: int | None = None) -> tuple[Tensor, Tensor]:
        return self.split.take(self.first + positions, bits)


@dataclass(frozen=True)
class FederatedData:
    """Holds the training and the test samples of every device."""

    train: Split
    test: Split
    device_names: tuple[str, ...] = ()  # where devices are owners that have names


def federate(data: Prepared, settings: Data, seed: int, to_inputs: ToInputs) -> FederatedData:
    devices = settings.devices
    if settings.partition == "natural":
        train_split, test_split = (_natural(each, devices, to_inputs) for each in (data.train, data.test))
        return FederatedData(train_split, test_split, data.owner_names[:devices])
    train, test = _first_owners(data.train, devices), _first_owners(data.test, devices)
    train_labels, test_labels = train.y, test.y
    if not has_labels(train.y):
        if settings.partition != "iid":
            raise ExperimentError(
                f'data.partition = "{settings.partition}" splits the data by label, and this workload has '
                'no labels. Use "iid", or "natural" if the data has owners.'
            )
        train_labels, test_labels = (np.zeros(len(each.y), np.int64) for each in (train, test))
    train_owners = deal_training(train_labels, settings, seed)
    test_owners = deal_test(test_labels, train_labels, train_owners, devices, seed)
    return FederatedData(
        _dealt(train, train_owners, devices, to_inputs), _dealt(test, test_owners, devices, to_inputs)
    )


def _first_owners(samples: Samples, devices: int) -> Samples:
    """Returns the samples of the first `devices` owners, which the natural partition would use too."""
    if samples.offsets is None:
        return samples
    end = samples.offsets[min(devices, len(samples.offsets) - 1)]
    return Samples(samples.x[:end], samples.y[:end])


def _natural(samples: Samples, devices: int, to_inputs: ToInputs) -> Split:
    owners = 0 if samples.offsets is None else len(samples.offsets) - 1
    if samples.offsets is None or devices > owners:
        raise ExperimentError(
            f"data.devices = {devices}, but the data has {owners} natural owners. "
            f"Set data.devices = {owners} or fewer."
        )
    return Split(samples.x, samples.y, samples.offsets[: devices + 1], None, to_inputs)


def _dealt(samples: Samples, owners: Indices, devices: int, to_inputs: ToInputs) -> Split:
    offsets = np.concatenate([[0], np.bincount(owners, minlength=devices).cumsum()])
    return Split(samples.x, samples.y, offsets, np.argsort(owners, kind="stable"), to_inputs)
