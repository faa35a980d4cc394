"""Defines MNIST, with the CNN (1,663,370 parameters) and the 2NN (199,210) of McMahan et al. (2017)."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool2d, relu

from fedrig_core.data.partition import Indices, deal_training
from fedrig_core.experiment.schema import Experiment
from fedrig_core.tasks.base import LearningTask

PIXEL_MEAN, PIXEL_SD = 0.1307, 0.3081
TRAIN_LABEL_COUNTS = (5923, 6742, 5958, 6131, 5842, 5421, 5918, 6265, 5851, 5949)


class Cnn(nn.Module):
    """Classifies a 28×28 image with two 5×5 convolutions and one hidden layer."""

    def __init__(self, hidden: int = 512, classes: int = 10) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(1, 32, 5, padding=2)
        self.conv2 = nn.Conv2d(32, 64, 5, padding=2)
        self.hidden = nn.Linear(7 * 7 * 64, hidden)
        self.output = nn.Linear(hidden, classes)

    def forward(self, images: Tensor) -> Tensor:
        # Channels last, and pooling before ReLU, give the same numbers sooner.
        values = images.unsqueeze(3).permute(0, 3, 1, 2)
        for convolve in (self.conv1, self.conv2):
            values = relu(max_pool2d(convolve(values), 2))
        logits: Tensor = self.output(relu(self.hidden(values.flatten(1))))
        return logits


def _two_hidden_layers() -> nn.Module:
    return nn.Sequential(
        nn.Flatten(), nn.Linear(28 * 28, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU(), nn.Linear(200, 10)
    )


def normalise(pixels: Tensor) -> Tensor:
    return pixels.to(torch.float32, copy=True).div_(255).sub_(PIXEL_MEAN).div_(PIXEL_SD)


def counts_from_labels(label_counts: Sequence[int]) -> Callable[[Experiment], Indices]:
    def train_counts(experiment: Experiment) -> Indices:
        labels = np.repeat(np.arange(len(label_counts)), label_counts)
        return np.bincount(deal_training(labels, experiment.data, experiment.seed))

    return train_counts


MNIST = LearningTask(
    name="mnist",
    models={
        "cnn": Cnn,
        "logistic": lambda: nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 10)),
        "mlp": _two_hidden_layers,
        # LEAF's 26 MB network, with 62 outputs of which the digits use ten.
        "femnist_cnn": lambda: Cnn(hidden=2048, classes=62),
    },
    sample_shape=(28, 28),
    to_inputs=normalise,
    folder_name=lambda devices: "mnist",
    train_counts=counts_from_labels(TRAIN_LABEL_COUNTS),
)
