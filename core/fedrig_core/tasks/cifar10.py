"""Defines CIFAR-10 (Krizhevsky, 2009), with the small CNN of NIID-Bench (Li et al., 2022)."""

from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d, relu

from fedrig_core.data.prepared import arrays_sha256, open_prepared
from fedrig_core.tasks.base import LearningTask
from fedrig_core.tasks.mnist import counts_from_labels

SIDE = 32
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
TRAIN_IMAGES, TEST_IMAGES = 50_000, 10_000
_PIXEL_MEAN, _PIXEL_SD = (125.3, 123.0, 113.9), (63.0, 62.1, 66.7)  # of the training images, by colour


class Cnn(nn.Module):
    """Classifies an image with two 5×5 convolutions and two hidden layers. It has 62,006 parameters."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 6, 5)
        self.conv2 = nn.Conv2d(6, 16, 5)
        self.hidden1 = nn.Linear(5 * 5 * 16, 120)
        self.hidden2 = nn.Linear(120, 84)
        self.output = nn.Linear(84, len(CLASSES))

    def forward(self, images: Tensor) -> Tensor:
        values = images.permute(0, 3, 1, 2)
        for convolve in (self.conv1, self.conv2):
            values = relu(max_pool2d(convolve(values), 2))
        logits: Tensor = self.output(relu(self.hidden2(relu(self.hidden1(values.flatten(1))))))
        return logits


def _normalise(pixels: Tensor) -> Tensor:
    values = pixels.to(torch.float32)
    return (values - values.new_tensor(_PIXEL_MEAN)) / values.new_tensor(_PIXEL_SD)


class _Cifar10(LearningTask):
    def data_sha256(self, devices: int, data_root: Path) -> str:
        data = open_prepared(data_root / self.folder_name(devices))
        return arrays_sha256(data.train.x, data.train.y, data.test.x, data.test.y)

    def describe_data(self, folder: Path) -> list[str]:
        data = open_prepared(folder)
        train, test = len(data.train.y), len(data.test.y)
        line = f"The data has {train:,} training and {test:,} test images."
        if (train, test) != (TRAIN_IMAGES, TEST_IMAGES):
            line += (
                f" CIFAR-10 has {TRAIN_IMAGES:,} and {TEST_IMAGES:,}, so results cannot be compared with "
                "published ones."
            )
        return [line]


CIFAR10 = _Cifar10(
    name="cifar10",
    models={"cnn": Cnn},
    sample_shape=(SIDE, SIDE, 3),
    to_inputs=_normalise,
    folder_name=lambda devices: "cifar10",
    train_counts=counts_from_labels([TRAIN_IMAGES // len(CLASSES)] * len(CLASSES)),
    label_names=CLASSES,
)
