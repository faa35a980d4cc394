"""The server's optimisers, against NumPy and `torch.optim`."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from pytest import approx

from tests.parts.server import Sent, Server, write_class

NAMES = ["sgd", "momentum", "adagrad", "adam", "yogi"]
NESTEROV = f"{Path(__file__).parents[2]}/examples/own_parts/nesterov.py:Nesterov"
MOVES = (np.random.default_rng(0).normal(size=(6, 2)) * [1, 0.01]).tolist()


@pytest.mark.parametrize("name", ["adagrad", "adam", "yogi"])
@pytest.mark.parametrize("constants", [(), (0.5, 0.7, 0.1)])
def test_the_adaptive_optimisers_follow_reddi(name, constants):
    keys = dict(zip(("server_momentum", "server_beta2", "server_epsilon"), constants, strict=False))
    server = Server(server_optimizer=name, server_learning_rate=0.03, **keys)
    beta1, beta2, tau = constants or (0.9, 0.99, 1e-3)
    x, m, v = 0, 0, tau**2
    for d in np.array(MOVES):
        m = beta1 * m + (1 - beta1) * d
        v = {
            "adagrad": v + d * d,
            "adam": beta2 * v + (1 - beta2) * d * d,
            "yogi": v - (1 - beta2) * d * d * np.sign(v - d * d),
        }[name]
        x = x + 0.03 * m / (np.sqrt(v) + tau)
        assert server.play(d.tolist()) == approx(x, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "options"),
    [("sgd", {}), ("momentum", {"momentum": 0.9}), (NESTEROV, {"momentum": 0.9, "nesterov": True})],
    ids=["sgd", "momentum", "nesterov"],
)
def test_sgd_and_momentum_are_those_of_pytorch(name, options):
    server, x = Server(server_optimizer=name, server_learning_rate=0.3), torch.zeros(2)
    reference = torch.optim.SGD([x], lr=0.3, **options)
    for move in MOVES:
        x.grad = -torch.tensor(move)
        reference.step()
        assert server.play(move) == approx(x.tolist(), abs=1e-6)


READS_RATE = """\
def combine(self, x, replies, population_weight):
    return x + self.settings.server_learning_rate * (super().combine(x, replies, population_weight) - x)"""
WHOLE = """\
def aggregate(self, model, updates, population_weight):
    assert model.parameters.dtype == torch.float32
    return next(iter(updates)).reply.model"""


@pytest.mark.parametrize("name", ["fedavg", "scaffold", "fedbuff", "fedmed", "qfedavg", READS_RATE, WHOLE])
def test_the_rate_is_applied_once(name, tmp_path):
    name = name if name.isalpha() else write_class(tmp_path, "fedrig.FedAvg", name)
    server = Server((1.0, 1.0), name=name, q=0, server_optimizer="sgd", server_learning_rate=3)
    assert server.play(Sent([1.0, -2.0], loss=1.0, vectors={"control_change": [0.0, 0.0]})) == [4, -5]


@pytest.mark.parametrize("is_own", [False, True])
def test_the_optimiser_sees_a_move_that_float32_would_round_away(is_own, tmp_path):
    name = write_class(tmp_path, "fedrig.FedAvg", "pass") if is_own else "fedavg"
    server = Server((1.0, 1.0), name=name, server_optimizer="sgd", server_learning_rate=4)
    assert server.play([2**-23, 0.0], Sent([0.0, 0.0], samples=3)) == [1 + 2**-23, 1]


def test_a_skipped_exchange_takes_no_step():
    server = Server(name="fedpd_faithful", server_optimizer="momentum", server_momentum=0.5)
    server.algorithm.exchanges_in = lambda round_number: round_number != 22
    assert [server.play([2.0, 0.0])[0] for _ in range(3)] == [2, 2, 5]


def test_a_users_algorithm_skips_by_returning_x_and_a_mean_of_zero_is_no_skip(tmp_path):
    body = "def combine(self, x, replies, weight):\n    return next(iter(replies))[1].model.parameters"
    for name, expected in (write_class(tmp_path, "fedrig.FedAvg", body), 2), ("fedavg", 3):
        server = Server(name=name, server_optimizer="momentum", server_momentum=0.5)
        server.play([2.0, 0.0])
        assert server.play([0.0, 0.0])[0] == expected


@pytest.mark.parametrize("name", [*NAMES, NESTEROV], ids=[*NAMES, "own"])
def test_an_optimiser_resumes_to_the_same_bits(name):
    first, second = (Server(server_optimizer=name, server_learning_rate=0.1) for _ in range(2))
    for move in MOVES[:3]:
        first.play(move)
    second.model, second.version = first.model, first.version
    second.rule.restore(safetensors.torch.load(safetensors.torch.save(first.rule.save())))
    assert [second.play(move) for move in MOVES[3:]] == [first.play(move) for move in MOVES[3:]]
