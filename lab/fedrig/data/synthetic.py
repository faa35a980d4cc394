"""LEAF's Synthetic generator, draw for draw, so that its clients are the ones in the literature."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fedrig_core.data.partition import Indices
from fedrig_core.data.prepared import preparing
from fedrig_core.tasks import synthetic
from fedrig_core.tasks.synthetic import CLASSES, FEATURES


def generate_clients(sizes: Indices) -> Iterator[tuple[NDArray[np.float64], Indices]]:
    random = np.random.RandomState(synthetic.LEAF_SEED)
    rule = random.normal(0, 1, (FEATURES + 1, CLASSES))  # its first row is the bias
    centre = random.normal(random.normal(0, 1), 1)
    spreads = np.arange(1, FEATURES + 1) ** -0.6
    for size in sizes.tolist():
        random.random_sample()  # LEAF picks a cluster with it, though there is only one
        means = random.normal(random.normal(0, 1), 1, FEATURES)
        x = means + random.standard_normal((size, FEATURES)) * spreads
        weights = random.normal(centre, 0.1) * rule
        yield x, (weights[0] + x @ weights[1:] + random.normal(0, 0.1, (size, CLASSES))).argmax(axis=1)


def prepare_synthetic(folder: Path, devices: int) -> None:
    sizes = synthetic.sizes_for(max(devices, synthetic.PAPER_DEVICES))
    kept = sizes[sizes >= synthetic.MIN_SAMPLES]
    train_counts = synthetic.training_part(kept)
    with preparing(folder) as draft:
        splits = [_open_split(draft, "train", train_counts), _open_split(draft, "test", kept - train_counts)]
        clients = ((x, y) for x, y in generate_clients(sizes) if len(y) >= synthetic.MIN_SAMPLES)
        for device, (x, y) in enumerate(clients):
            # A client's samples are independent draws, so its first nine tenths are a random part.
            parts = slice(train_counts[device]), slice(train_counts[device], None)
            for (all_x, all_y, offsets), part in zip(splits, parts, strict=True):
                rows = slice(offsets[device], offsets[device + 1])
                all_x[rows], all_y[rows] = x[part], y[part]
        del splits, all_x, all_y  # Windows cannot rename a folder while its files are mapped


def _open_split(draft: Path, split: str, counts: Indices) -> tuple[NDArray[np.float32], Indices, Indices]:
    offsets = np.concatenate([[0], counts.cumsum()])
    np.save(draft / f"{split}_offsets.npy", offsets)
    total = int(offsets[-1])
    x = np.lib.format.open_memmap(draft / f"{split}_x.npy", "w+", np.float32, (total, FEATURES))
    return x, np.lib.format.open_memmap(draft / f"{split}_y.npy", "w+", np.int64, (total,)), offsets
