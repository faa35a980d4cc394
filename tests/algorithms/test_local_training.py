"""One device's training, against torch.optim."""

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils import parameters_to_vector
from torch.testing import assert_close

from fedrig_core.learning.training import Job, sample_order
from tests.algorithms.harness import Rig, make_experiment, vectors_module, vectors_split

DEVICE, HELD = 5, 33
OPTIMISERS = {
    "sgd": ({}, torch.optim.SGD, {}),
    "momentum": ({"optimizer": "momentum", "momentum": 0.8}, torch.optim.SGD, {"momentum": 0.8}),
    "nesterov": (
        {"optimizer": "momentum", "nesterov": True},
        torch.optim.SGD,
        {"momentum": 0.9, "nesterov": True},
    ),
    "adam": ({"optimizer": "adam"}, torch.optim.Adam, {}),
}


@pytest.mark.parametrize("optimiser", OPTIMISERS)
@pytest.mark.parametrize(("decay", "mu", "reduction"), [(0, 0, "mean"), (0.1, 0.7, "mean"), (0.1, 0, "sum")])
def test_minibatch_training_matches_torch_optim(optimiser, decay, mu, reduction):
    ours, kind, theirs = OPTIMISERS[optimiser]
    training = {"batch_size": 10, "learning_rate": 0.05, "weight_decay": decay, "loss_reduction": reduction}
    experiment = make_experiment("fedprox", training | ours, mu=mu)
    rig, module, shard = Rig(experiment), vectors_module(), vectors_split().shard(DEVICE)
    for round_number in (1, 2):  # each task starts a fresh optimiser
        anchor = parameters_to_vector(module.parameters()).detach()
        reference = kind(module.parameters(), lr=0.05, weight_decay=decay, **theirs)
        epochs = sample_order(experiment, Job(DEVICE, round_number, 6), HELD)
        for rows in [batch for epoch in epochs for batch in np.split(epoch, [10, 20, 30])][:6]:
            inputs, labels = shard.batch(rows)
            penalty = mu / 2 * (parameters_to_vector(module.parameters()) - anchor).square().sum()
            reference.zero_grad()
            (cross_entropy(module(inputs), labels, reduction=reduction) + penalty).backward()
            reference.step()
        assert_close(rig.play({DEVICE: 6}), parameters_to_vector(module.parameters()), rtol=0, atol=1e-10)


def test_qfedavgs_loss_is_over_all_local_data_before_training_with_weight_decay():
    rig = Rig(make_experiment("qfedavg", {"batch_size": 4, "max_samples": 8, "weight_decay": 0.2}))
    inputs, labels = vectors_split().shard(DEVICE).batch(np.arange(HELD))
    expected = cross_entropy(vectors_module()(inputs), labels) + 0.1 * rig.model.parameters.square().sum()
    rig.play({DEVICE: 3})
    assert rig.replies[DEVICE].loss_before == pytest.approx(expected.item())


def test_scaffolds_variate_is_option_two_under_plain_sgd():
    rig = Rig(make_experiment("scaffold", {"batch_size": 10, "weight_decay": 0.1}))
    rig.play(2)
    x, c, c_i = rig.model.parameters, rig.algorithm.server_state["control"], rig.states[DEVICE]["control"]
    y = rig.play({DEVICE: 7})
    assert_close(rig.states[DEVICE]["control"], c_i - c + (x - y) / (7 * 0.2))


def test_capped_samples_are_drawn_afresh_each_round_and_shuffled_each_epoch():
    experiment = make_experiment(training={"batch_size": 5, "max_samples": 12})
    first, second = (sample_order(experiment, Job(0, number, 6), 100).tolist() for number in (1, 2))
    assert [len(set(epoch)) for epoch in first] == [12, 12]
    assert first[0] != first[1]
    assert set(first[0]) == set(first[1]) != set(second[0])
