"""Repeats LEAF's Synthetic generator draw for draw, so that its clients are the ones in the literature."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from fedrig_core.data.partition import Indices
from fedrig_core.data.prepared import check_room, preparing, writing_array
from fedrig_core.tasks import synthetic
from fedrig_core.tasks.synthetic import CLASSES, FEATURES

_SAMPLE_BYTES = 4 * FEATURES + 8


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
    with preparing(folder) as draft, ExitStack() as files:
        check_room(folder, int(kept.sum()) * _SAMPLE_BYTES)
        train = _open_split(files, draft, "train", train_counts)
        test = _open_split(files, draft, "test", kept - train_counts)
        clients = ((x, y) for x, y in generate_clients(sizes) if len(y) >= synthetic.MIN_SAMPLES)
        for (x, y), count in zip(clients, train_counts.tolist(), strict=True):
            # A client's samples are independent draws, so its first nine tenths are a random part.
            for (x_file, y_file), part in ((train, slice(count)), (test, slice(count, None))):
                x_file.write(x[part].astype(np.float32).tobytes())
                y_file.write(y[part].astype(np.int64).tobytes())


def _open_split(files: ExitStack, draft: Path, split: str, counts: Indices) -> tuple[BinaryIO, BinaryIO]:
    offsets = np.concatenate([[0], counts.cumsum()])
    np.save(draft / f"{split}_offsets.npy", offsets)
    total = int(offsets[-1])
    return (
        files.enter_context(writing_array(draft / f"{split}_x.npy", np.float32, (total, FEATURES))),
        files.enter_context(writing_array(draft / f"{split}_y.npy", np.int64, (total,))),
    )
