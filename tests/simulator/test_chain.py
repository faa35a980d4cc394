import random

import pytest
import torch
from torch import nn
from torch.nn import functional

from fedrig_server.simulator.chain import NotAChain, find_chain


class Own(nn.Module):
    def __init__(self, forward):
        super().__init__()
        self.first, self.second = nn.Linear(6, 6), nn.Linear(6, 6)
        self.body, self.calls = forward, 0

    def forward(self, x):
        return self.body(self, x)


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class ClipsLargeGradients(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.relu()

    @staticmethod
    def backward(context, gradient):
        return gradient.clamp(-1e6, 1e6)


def counting(self, x):
    self.calls += 1
    x = self.first(x.flatten(1))
    return self.second(x.relu() if self.calls > 100 else x)


def detached(self, x):
    with torch.no_grad():
        x = self.first(x.flatten(1))
    return self.second(x)


def between(function):
    return Own(lambda self, x: self.second(function(self, self.first(x.flatten(1)))))


def changed(change):
    module = nn.Sequential(nn.Flatten(), nn.Linear(6, 3))
    change(module)
    return module


@pytest.mark.parametrize(
    "flatten",
    [
        lambda x: x.view(x.size(0), -1),
        lambda x: x.reshape(x.shape[0], -1),
        lambda x: x.view(-1, 6),
        lambda x: torch.flatten(x, start_dim=1),
    ],
)
@pytest.mark.parametrize("activation", [functional.relu, torch.tanh, functional.sigmoid])
def test_a_chain_written_by_hand_is_found(flatten, activation):
    module = Own(lambda self, x: self.second(activation(self.first(flatten(x)))))
    assert len(find_chain(module, (2, 3))) == 3


OTHERS = {
    "subclass": lambda: nn.Sequential(nn.Flatten(), Doubled(6, 3)),
    "dropout": lambda: changed(lambda module: module.append(nn.Dropout())),
    "batch norm": lambda: changed(lambda module: module.append(nn.BatchNorm1d(3))),
    "not flat": lambda: nn.Sequential(nn.Linear(3, 3), nn.Flatten()),
    "root hook": lambda: changed(lambda module: module.register_forward_hook(lambda *_: None)),
    "backward hook": lambda: changed(lambda module: module[1].register_full_backward_hook(lambda *_: None)),
    "gradient hook": lambda: changed(lambda module: module[1].weight.register_hook(lambda each: each)),
    "frozen": lambda: changed(lambda module: module[1].bias.requires_grad_(False)),
    "weight norm": lambda: changed(lambda module: nn.utils.parametrizations.weight_norm(module[1])),
    "residual": lambda: between(lambda self, x: x + x.relu()),
    "used twice": lambda: between(lambda self, x: self.first(x)),
    "unused": lambda: Own(lambda self, x: self.first(x.flatten(1))),
    "by mode": lambda: between(lambda self, x: x.relu() if self.training else x),
    "by batch size": lambda: between(lambda self, x: x.relu() if x.shape[0] > 7 else x),
    "by chance": lambda: between(lambda self, x: x.relu() if random.random() < 1e-9 else x),
    "hidden from the tracer": lambda: between(lambda self, x: 2 * x if isinstance(x, torch.Tensor) else x),
    "own backward": lambda: between(lambda self, x: ClipsLargeGradients.apply(x)),
    "counter": lambda: Own(counting),
    "no_grad": lambda: Own(detached),
}


@pytest.mark.parametrize("name", OTHERS)
def test_anything_else_is_refused(name):
    with pytest.raises(NotAChain):
        find_chain(OTHERS[name](), (2, 3))
