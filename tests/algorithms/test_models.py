"""Buffers, frozen parameters and tied weights, under every algorithm."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from fedrig_core.algorithms import ALGORITHMS
from fedrig_core.learning.weights import Layout
from tests.algorithms.harness import EVERYONE, SAMPLES, VECTORS, Rig, make_experiment

pytestmark = pytest.mark.parametrize("name", ALGORITHMS)


def seeded(*layers):
    module, random = nn.Sequential(*layers).double(), torch.Generator().manual_seed(0)
    for value in module.parameters():
        value.data.uniform_(-0.5, 0.5, generator=random)
    return module


def test_batchnorm_statistics_are_averaged_and_never_corrected(name):
    # As the first layer, BatchNorm sees the same batch in every step: after k steps it is 1 − 0.9^k there.
    own = {"scaffold": {"server_learning_rate": 0.3}}.get(name, {})
    rig = Rig(make_experiment(name, **own), seeded(nn.BatchNorm1d(4), nn.Linear(4, 3)))
    steps = {device: 1 + device % 3 for device in EVERYONE}
    kept = 0.9 ** np.array([[count] for count in steps.values()])
    data = [np.array(client["x"]) for client in VECTORS["clients"]]
    targets = {"mean": [x.mean(0) for x in data], "var": [x.var(0, ddof=1) for x in data]}
    expected = {"mean": np.zeros(4), "var": np.ones(4)}
    weights = None if name == "fedbuff" else SAMPLES
    for round_number in (1, 2):
        assert len(rig.play(steps)) == 8 + 15
        for key, target in targets.items():
            rows = kept * expected[key] + (1 - kept) * np.array(target)
            expected[key] = np.median(rows, 0) if name == "fedmed" else np.average(rows, 0, weights)
            assert_close(rig.model.buffers[f"0.running_{key}"], torch.from_numpy(expected[key]))
        assert_close(rig.model.buffers["0.num_batches_tracked"], torch.tensor(3 * round_number))


def test_frozen_parameters_neither_travel_nor_change(name):
    module = seeded(nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 3))
    frozen = module[0].weight.clone()
    rig = Rig(make_experiment(name, {"weight_decay": 0.1}), module)
    start = rig.model.parameters
    rig.play(2)
    assert (rig.play(2) != start).tolist() == [True] * 15
    assert torch.equal(module[0].weight, frozen)


class Twice(nn.Linear):
    def forward(self, inputs):
        return super().forward(super().forward(inputs))


def test_tied_weights_count_once_and_stay_tied(name):
    tied = seeded(nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 3))
    tied[1].weight, tied[1].bias = tied[0].weight, tied[0].bias
    plain = seeded(Twice(4, 4), nn.Linear(4, 3))
    Layout(plain).write(plain, Layout(tied).read(tied))
    rigs = [Rig(make_experiment(name), module) for module in (tied, plain)]
    for _ in range(2):
        assert_close(rigs[0].play(2), rigs[1].play(2))
    assert len(rigs[0].model.parameters) == 20 + 15
    assert tied[1].weight is tied[0].weight


class TwoBiases(nn.Module):
    """Like an LSTM's two biases. Autograd hands both the same gradient tensor if they are added first."""

    def __init__(self, added_first):
        super().__init__()
        self.added_first = added_first
        self.first, self.second = nn.Parameter(torch.zeros(3)), nn.Parameter(torch.zeros(3))

    def forward(self, inputs):
        return inputs + (self.first + self.second) if self.added_first else inputs + self.first + self.second


def test_parameters_that_share_a_gradient_get_their_own_corrections(name):
    experiment = make_experiment(name, {"weight_decay": 0.1})
    shared, apart = (Rig(experiment, seeded(nn.Linear(4, 3), TwoBiases(each))) for each in (True, False))
    for _ in range(2):
        assert_close(shared.play(3), apart.play(3))
