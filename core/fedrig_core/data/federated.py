"""A data set as its devices hold it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedrig_core.data.partition import Indices, deal_test, deal_training
from fedrig_core.data.prepared import Prepared, Samples
from fedrig_core.errors import ExperimentError
from fedrig_core.experiment.schema import Data

ToInputs = Callable[[Tensor], Tensor]  # from a batch as it is stored to what the model takes


@dataclass(frozen=True)
class Split:
    """Device `i` holds places `offsets[i]` up to `offsets[i + 1]`. `rows` maps places to rows of `x`."""

    x: NDArray[Any]
    y: Indices
    offsets: Indices
    rows: Indices | None  # None where the data is stored in device order
    to_inputs: ToInputs

    @property
    def counts(self) -> Indices:
        return np.diff(self.offsets)

    def take(self, places: Indices | slice) -> tuple[Tensor, Tensor]:
        rows = places if self.rows is None else self.rows[places]
        # The files are mapped read-only, and a slice is only a view of them.
        x, y = (np.require(values[rows], requirements="W") for values in (self.x, self.y))
        return self.to_inputs(torch.from_numpy(x)), torch.from_numpy(y)

    def shard(self, device: int) -> "Shard":
        return Shard(self, int(self.offsets[device]), int(self.offsets[device + 1]))


@dataclass(frozen=True)
class Shard:
    split: Split
    first: int
    end: int

    def __len__(self) -> int:
        return self.end - self.first

    def batch(self, positions: Indices) -> tuple[Tensor, Tensor]:
        return self.split.take(self.first + positions)


@dataclass(frozen=True)
class FederatedData:
    train: Split
    test: Split


def federate(data: Prepared, settings: Data, seed: int, to_inputs: ToInputs) -> FederatedData:
    devices = settings.devices
    if settings.partition == "natural":
        return FederatedData(
            _natural(data.train, devices, to_inputs), _natural(data.test, devices, to_inputs)
        )
    train, test = _first_owners(data.train, devices), _first_owners(data.test, devices)
    train_owners = deal_training(train.y, settings, seed)
    test_owners = deal_test(test.y, train.y, train_owners, devices, seed)
    return FederatedData(
        _dealt(train, train_owners, devices, to_inputs), _dealt(test, test_owners, devices, to_inputs)
    )


def _first_owners(samples: Samples, devices: int) -> Samples:
    """Dealing out again keeps the very samples that the natural partition would use."""
    if samples.offsets is None:
        return samples
    end = samples.offsets[min(devices, len(samples.offsets) - 1)]
    return Samples(samples.x[:end], samples.y[:end])


def _natural(samples: Samples, devices: int, to_inputs: ToInputs) -> Split:
    owners = 0 if samples.offsets is None else len(samples.offsets) - 1
    if samples.offsets is None or devices > owners:
        raise ExperimentError(f"data.devices = {devices}, but the data has {owners} natural owners.")
    return Split(samples.x, samples.y, samples.offsets[: devices + 1], None, to_inputs)


def _dealt(samples: Samples, owners: Indices, devices: int, to_inputs: ToInputs) -> Split:
    offsets = np.concatenate([[0], np.bincount(owners, minlength=devices).cumsum()])
    return Split(samples.x, samples.y, offsets, np.argsort(owners, kind="stable"), to_inputs)
