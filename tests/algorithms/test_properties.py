"""The specification's property tests."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from fedrig_core.algorithms.fedavg import Reply, Update
from fedrig_core.learning.training import Trained
from fedrig_core.learning.weights import Weights
from fedrig_core.user_code.lookup import build_algorithm
from tests.algorithms.harness import EVERYONE, VECTORS, Rig, make_experiment, vectors_split

START = torch.tensor(VECTORS["initial_weights"], dtype=torch.float64)
devices = st.sampled_from(EVERYONE)
rounds = st.tuples(st.dictionaries(devices, st.integers(1, 3), min_size=1), st.sets(devices), st.booleans())
schedules = st.lists(rounds, min_size=1, max_size=4)
weightings = st.sampled_from(["samples", "uniform"])


def assert_same(actual, expected):
    assert_close(actual, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize(("name", "neutral"), [("fedprox", {"mu": 0}), ("qfedavg", {"q": 0})])
@settings(max_examples=12)
@given(schedule=schedules, weighting=weightings)
def test_a_neutral_setting_is_fedavg(name, neutral, schedule, weighting):
    rig = Rig(make_experiment(name, weighting=weighting, **neutral))
    fedavg = Rig(make_experiment(weighting=weighting))
    for planned in schedule:
        assert_same(rig.play(*planned), fedavg.play(*planned))


@settings(max_examples=12)
@given(planned=rounds, weighting=weightings)
def test_scaffolds_first_round_is_fedavg(planned, weighting):
    scaffold, fedavg = (Rig(make_experiment(name, weighting=weighting)) for name in ("scaffold", "fedavg"))
    assert_same(scaffold.play(*planned), fedavg.play(*planned))


@pytest.mark.parametrize("name", ["fedavg", "scaffold"])
def test_one_full_batch_step_everywhere_is_pooled_gradient_descent(name):
    rig, pooled = Rig(make_experiment(name)), START
    x, y = vectors_split().take(slice(None))
    gradient = torch.func.grad(lambda w: cross_entropy(x @ w[:12].view(3, 4).T + w[12:], y))
    for _ in range(5):
        pooled = pooled - 0.2 * gradient(pooled)
        assert_same(rig.play(1), pooled)


@pytest.mark.parametrize("name", ["fedpd", "fedpd_faithful"])
@pytest.mark.parametrize("eta", [0.5, 4])
def test_fedpds_first_move_is_twice_fedproxs(name, eta):
    fedpd, fedprox = Rig(make_experiment(name, eta=eta)), Rig(make_experiment("fedprox", mu=1 / eta))
    assert_same(fedpd.play(4) - START, 2 * (fedprox.play(4) - START))


@pytest.mark.parametrize(("name", "key"), [("scaffold", "control"), ("fedpd", "dual")])
@settings(max_examples=15)
@given(schedule=schedules, weighting=weightings, reset_before=st.integers(0, 6))
def test_the_servers_state_is_the_populations_mean(name, key, schedule, weighting, reset_before):
    rig = Rig(make_experiment(name, {"max_samples": 12}, weighting=weighting))
    shares = np.array([7, 11, 12, 9, 12, 12]) / 63 if weighting == "samples" else np.full(6, 1 / 6)
    zero = torch.zeros_like(START)
    for number, planned in enumerate(schedule):
        if number == reset_before:
            rig.algorithm.reset_state()
            rig.states = {device: {} for device in EVERYONE}
        rig.play(*planned)
        mean = sum(shares[device] * rig.states[device].get(key, zero) for device in EVERYONE)
        assert_same(rig.algorithm.server_state.get(key, zero), mean)


def train_in_numpy(module, experiment, split, problems, jobs):
    """Softmax regression in closed form. 36,000 steps of autograd would take many seconds."""
    results = []
    for problem, job in zip(problems, jobs, strict=True):
        rows = slice(split.offsets[job.device], split.offsets[job.device + 1])
        x, targets = split.x[rows], np.eye(3)[split.y[rows]]
        anchor, shift = (0 if each is None else each.numpy() for each in (problem.anchor, problem.shift))
        w, total = problem.start.parameters.numpy(), 0
        for _ in range(job.steps):
            odds = np.exp(x @ w[:12].reshape(3, 4).T + w[12:])
            errors = (odds / odds.sum(1, keepdims=True) - targets) / len(x)
            gradient = np.concatenate([(errors.T @ x).ravel(), errors.sum(0)])
            total = total + gradient
            w = w - experiment.training.learning_rate * (gradient + problem.pull * (w - anchor) + shift)
        results.append(Trained(Weights(torch.from_numpy(w)), None, torch.from_numpy(total / job.steps)))
    return results


def distance_from_optimum(name, lost_share, **settings):
    rig, random = Rig(make_experiment(name, **settings), train=train_in_numpy), np.random.default_rng(1)
    for _ in range(300):
        # Lost updates change nothing, so they need no training.
        rig.play({device: 20 for device in EVERYONE if random.random() >= lost_share})
    return np.abs(rig.model.parameters.numpy() - VECTORS["optimum"]["weights"]).max()


@pytest.mark.parametrize(("name", "own"), [("scaffold", {}), ("fedpd", {"eta": 2}), ("fedprox", {"mu": 1})])
def test_the_closed_form_agrees_with_the_trainer(name, own):
    quick, real = Rig(make_experiment(name, **own), train=train_in_numpy), Rig(make_experiment(name, **own))
    for _ in range(2):
        assert_same(quick.play(5, lost=[1]), real.play(5, lost=[1]))


@pytest.mark.parametrize(("name", "own"), [("scaffold", {}), ("fedpd", {"eta": 2})])
def test_drift_correction_reaches_the_optimum_despite_lost_updates(name, own):
    assert distance_from_optimum(name, 0.3, **own) < 1e-6


@pytest.mark.parametrize(("name", "own"), [("fedavg", {}), ("fedprox", {"mu": 0.5})])
def test_plain_averaging_misses_the_optimum(name, own):
    assert distance_from_optimum(name, 0, **own) > 0.05


def median_of(rows):
    updates = [Update(Reply(Weights(torch.tensor(row))), 1) for row in rows]
    fedmed = build_algorithm(make_experiment("fedmed"))
    return fedmed.aggregate(Weights(torch.zeros(3)), updates, len(rows)).parameters


def vectors_within(bound):
    return st.lists(st.floats(-bound, bound, width=32), min_size=3, max_size=3)


@given(st.lists(vectors_within(1), min_size=1, max_size=6), st.lists(vectors_within(2.0**127), max_size=5))
def test_a_corrupt_minority_leaves_the_median_in_the_honest_range(honest, corrupt):
    median = median_of(corrupt[: len(honest) - 1] + honest)
    assert (torch.tensor(honest).amin(0) <= median).all()
    assert (median <= torch.tensor(honest).amax(0)).all()


def test_a_corrupt_half_breaks_the_median():
    assert median_of([[0.0] * 3, [0.0] * 3, [100.0] * 3, [100.0] * 3]).tolist() == [50, 50, 50]
