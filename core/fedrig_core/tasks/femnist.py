"""Defines LEAF's FEMNIST task: to read digits and letters, by writer. Its CNN has 6,603,710 parameters."""

import string

import torch

from fedrig_core.tasks.benchmark import Benchmark, Census, initialise_as_tensorflow, log_normal
from fedrig_core.tasks.mnist import Cnn

SIDE = 28
CHARACTERS = string.digits + string.ascii_uppercase + string.ascii_lowercase
_CENSUS = Census("writers", 3400, 748_698, 90, log_normal(mean=220.21, sd=85.04))

FEMNIST = Benchmark(
    name="femnist",
    models={"cnn": lambda: initialise_as_tensorflow(Cnn(hidden=2048, classes=len(CHARACTERS)))},
    sample_shape=(SIDE, SIDE),
    to_inputs=lambda pixels: pixels.to(torch.float32) / 255,  # as in LEAF, the paper is white and is 1
    folder_name=lambda devices: "femnist",
    train_counts=_CENSUS.train_counts,
    census=_CENSUS,
    label_names=tuple(CHARACTERS),
)
