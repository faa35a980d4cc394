"""Defines LEAF's CelebA task: to tell whether a face smiles. Each celebrity is a device."""

import torch
from torch import Tensor, nn

from fedrig_core.learning.objective import Objective
from fedrig_core.tasks.benchmark import Benchmark, Census, initialise_as_tensorflow, tabulated

SIDE = 84
_CHANNELS = 32
# Percentiles of the images that a celebrity has, counted among those with five or more.
_SIZES = tabulated(
    percents=(0, 2.4, 8.4, 18.4, 29.0, 32.1, 43.2, 49.3, 57.7, 64.7, 69.5, 74.7, 99.8, 100),
    sizes=(5, 5.5, 8.5, 13.5, 18.5, 19.5, 20.5, 21.5, 23.5, 25.5, 28.5, 29.5, 30.5, 35),
)
_CENSUS = Census("celebrities", 9343, 200_288, 90, _SIZES)


class Cnn(nn.Module):
    """Classifies a face with LEAF's four convolutional blocks, which have 31,202 parameters in all."""

    def __init__(self) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(_block(inputs) for inputs in (3, _CHANNELS, _CHANNELS, _CHANNELS)))
        self.output = nn.Linear(6 * 6 * _CHANNELS, 2)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.output(self.blocks(images.permute(0, 3, 1, 2)).flatten(1))
        return logits


def _block(inputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, _CHANNELS, 3, padding=1),
        nn.BatchNorm2d(_CHANNELS, eps=1e-3, track_running_stats=False),  # the batch's own, in tests too
        nn.MaxPool2d(2, ceil_mode=True),
        nn.ReLU(),
    )


CELEBA = Benchmark(
    name="celeba",
    models={"cnn": lambda: initialise_as_tensorflow(Cnn())},
    sample_shape=(SIDE, SIDE, 3),
    to_inputs=lambda pixels: pixels.to(torch.float32),
    folder_name=lambda devices: "celeba",
    train_counts=_CENSUS.train_counts,
    census=_CENSUS,
    objective=Objective(test_batch=10),  # batch norm then sees as many images as in training
    label_names=("not smiling", "smiling"),
)
