"""Defines the activity tasks' models. A window's first three columns are m/s², and any others rad/s.

Inputs are scaled by constants, since statistics of all the data would be knowledge that no device has.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool1d, relu

_HIDDEN, _CHANNELS = 64, 32
_LAGS = (1, 2, 4, 8, 16)  # in rows
_STATISTICS = 7 + len(_LAGS)
_TYPICAL_M_S2 = 5.0
_NOISE = 0.05  # keeps the logarithms of a wearable at rest in range


class Mlp(nn.Module):
    """Classifies a window from its statistics, with one hidden layer."""

    def __init__(self, axes: int, classes: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(_STATISTICS * (axes + 1), _HIDDEN)
        self.output = nn.Linear(_HIDDEN, classes)

    def forward(self, windows: Tensor) -> Tensor:
        logits: Tensor = self.output(relu(self.hidden(statistics_of(windows))))
        return logits


def statistics_of(windows: Tensor) -> Tensor:
    """Returns the level, spread and rhythm of each axis, and of the acceleration's magnitude."""
    values = torch.cat([windows, windows[..., :3].square().sum(2, keepdim=True).sqrt()], 2)
    mean = values.mean(1)
    centred = values - mean.unsqueeze(1)
    sd, mean_step = centred.square().mean(1).sqrt(), values.diff(dim=1).abs().mean(1)
    scores = centred / (sd.unsqueeze(1) + 1e-3)
    levels = mean / _TYPICAL_M_S2, mean.abs() / _TYPICAL_M_S2  # a sign depends on which wrist wears it
    spreads = ((each + _NOISE).log() / 2 for each in (sd, mean_step))
    extremes = (each.asinh() / 2 for each in (centred.amin(1), centred.amax(1)))
    autocorrelations = ((scores[:, lag:] * scores[:, :-lag]).mean(1) for lag in _LAGS)
    correlation_with_neighbour = (scores * scores.roll(1, 2)).mean(1)
    return torch.cat([*levels, *spreads, *extremes, *autocorrelations, correlation_with_neighbour], 1)


class Cnn(nn.Module):
    """Classifies a window from its readings, with three convolutions over time and each channel's mean."""

    def __init__(self, axes: int, classes: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv1d(axes, _CHANNELS, 5, padding=2)
        self.conv2 = nn.Conv1d(_CHANNELS, _CHANNELS, 5, padding=2)
        self.conv3 = nn.Conv1d(_CHANNELS, _CHANNELS, 5, padding=2)
        self.output = nn.Linear(_CHANNELS, classes)
        for layer in (self.conv1, self.conv2, self.conv3):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")

    def forward(self, windows: Tensor) -> Tensor:
        values = torch.cat([windows[..., :3] / _TYPICAL_M_S2, windows[..., 3:]], 2).transpose(1, 2)
        for convolve in (self.conv1, self.conv2):
            values = relu(max_pool1d(convolve(values), 2))
        logits: Tensor = self.output(relu(self.conv3(values)).mean(2))
        return logits
