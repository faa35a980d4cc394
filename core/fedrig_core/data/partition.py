"""Assigns a data set's samples to devices: at random, in shards, or by a Dirichlet draw."""

import numpy as np
from numpy.typing import NDArray

from fedrig_core import seeds
from fedrig_core.errors import ExperimentError
from fedrig_core.experiment.schema import Data

Indices = NDArray[np.int64]


def deal_training(labels: Indices, settings: Data, seed: int) -> Indices:
    """Returns each sample's device. How many samples a device gets depends only on the labels' counts."""
    devices, random = settings.devices, seeds.generator(seed, "partition")
    pieces = devices * (settings.shards_per_device if settings.partition == "shards" else 1)
    if pieces > len(labels):
        shards = " or data.shards_per_device" if pieces > devices else ""
        raise ExperimentError(
            f"data.devices = {devices} needs at least {pieces:,} training samples, and the workload has "
            f"{len(labels):,}. Lower data.devices{shards}."
        )
    piece_of_place = np.arange(len(labels)) * pieces // len(labels)
    owners = np.empty(len(labels), dtype=np.int64)
    if settings.partition == "iid":
        owners[random.permutation(len(labels))] = piece_of_place
    elif settings.partition == "shards":
        owners[np.argsort(labels, kind="stable")] = (random.permutation(pieces) % devices)[piece_of_place]
    else:
        shares = random.dirichlet(np.full(devices, settings.alpha), labels.max() + 1)
        counts = np.array(list(map(apportion, shares, np.bincount(labels))))
        owners = _deal_by_label(labels, _with_nobody_empty(counts), random)
    return owners


def deal_test(
    labels: Indices, train_labels: Indices, train_owners: Indices, devices: int, seed: int
) -> Indices:
    """Returns each test sample's device, so that a device is tested on the labels that it trains on."""
    held = np.zeros((max(labels.max(initial=0), train_labels.max()) + 1, devices))
    np.add.at(held, (train_labels, train_owners), 1)
    held[~held.any(axis=1)] = 1  # a label that nobody trains on is still tested
    random = seeds.generator(seed, "test partition")
    counts = np.zeros(held.shape, dtype=np.int64)
    for label, total in enumerate(np.bincount(labels)):
        order = random.permutation(devices)  # or ties would always favour the first devices
        counts[label, order] = apportion(held[label, order], total)
    return _deal_by_label(labels, counts, random)


def held_out(device_name: str, samples: int, test_share: float) -> NDArray[np.bool_]:
    """Marks a device's test samples, the same for every seed. At least one sample stays for training."""
    count = min(samples - 1, round(test_share * samples))
    return seeds.generator(0, f"held out {device_name}").permutation(samples) < count


def apportion(weights: NDArray[np.float64], total: int) -> Indices:
    """Returns whole numbers that add up to `total`, as near to `weights`' proportions as can be."""
    exact = weights / weights.sum() * total
    counts: Indices = np.floor(exact).astype(np.int64)
    counts[np.argsort(counts - exact, kind="stable")[: total - counts.sum()]] += 1
    return counts


def _with_nobody_empty(counts: Indices) -> Indices:
    """Moves a sample from the largest device to each empty one, which could not train."""
    totals = counts.sum(axis=0)
    for device in np.flatnonzero(totals == 0):
        donor = totals.argmax()
        label = counts[:, donor].argmax()
        counts[label, donor] -= 1
        counts[label, device] += 1
        totals[donor] -= 1
    return counts


def _deal_by_label(labels: Indices, counts: Indices, random: np.random.Generator) -> Indices:
    owners = np.empty(len(labels), dtype=np.int64)
    for label, row in enumerate(counts):
        owners[random.permutation(np.flatnonzero(labels == label))] = np.repeat(np.arange(len(row)), row)
    return owners
