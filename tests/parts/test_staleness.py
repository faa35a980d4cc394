"""What each algorithm makes of a stale update, worked out by hand."""

from pathlib import Path

import pytest
from pytest import approx

from tests.parts.server import Sent, Server, write_class

HINGE = f"{Path(__file__).parents[2]}/examples/own_parts/hinge.py:Hinge"
FRESH, STALE = Sent([2.0, 0.0], samples=1), Sent([4.0, 8.0], samples=3, staleness=3)


@pytest.mark.parametrize(
    ("settings", "factor"),
    [
        ({}, 1 / 2),
        ({"staleness": "constant"}, 1),
        ({"staleness_exponent": 2}, 1 / 16),
        ({"staleness": HINGE}, 1 / 2),
    ],
)
def test_a_stale_move_is_scaled_and_keeps_its_weight(settings, factor):
    assert Server((1.0, 1.0), **settings).play(FRESH, STALE) == [1.5 + 3 * factor, 1 + 6 * factor]


def test_fedbuff_counts_samples_for_nothing():
    server = Server((1.0, 1.0), name="fedbuff", buffer=2, server_learning_rate=0.5)
    assert server.play(FRESH, STALE) == [1 + (2 + 4 / 2) / 4, 1 + (0 + 8 / 2) / 4]


def test_a_factor_too_small_for_a_float_is_zero():
    assert Server(staleness_exponent=100).play(Sent([1.0, 1.0], staleness=5000)) == [0, 0]


@pytest.mark.parametrize(
    ("settings", "first_dropped"),
    [
        ({}, None),
        ({"max_staleness": 0}, 1),
        ({"staleness": HINGE}, 7),
        ({"staleness": HINGE, "max_staleness": 4}, 5),
    ],
)
def test_the_cap_or_the_rule_drops_an_update(settings, first_dropped):
    assert next(filter(Server(**settings).drops, range(20)), None) == first_dropped


def test_scaffolds_control_takes_a_stale_change_in_full():
    server = Server(name="scaffold")
    assert server.play(Sent([4.0, 8.0], 3, 3, vectors={"control_change": [10.0, 20.0]})) == [2, 4]
    assert server.algorithm.server_state["control"].tolist() == approx([3, 6])


def test_fedpds_dual_follows_the_unscaled_move():
    # The devices' duals grow by (1, 0) and (2, 4), and their shares of the population are 0.1 and 0.3.
    server = Server((1.0, 1.0), name="fedpd", eta=2)
    assert server.play(FRESH, STALE) == approx([1 + 2 + 2 * 0.7, 1 + 3 + 2 * 1.2])
    assert server.algorithm.server_state["dual"].tolist() == approx([0.7, 1.2])


def test_qfedavg_scales_the_step_and_not_the_curvature():
    # L = 2, so d = (2, 0) and (0, 4), and h = 10 and 114 as without staleness. The second step is halved.
    server = Server(name="qfedavg", q=2)
    updates = Sent([-1.0, 0.0], loss=1.0), Sent([0.0, -2.0], loss=3.0, staleness=3)
    assert server.play(*updates) == approx([-2 / 124, -18 / 124])


def test_fedmed_takes_the_median_of_fresh_and_stale_moves():
    assert Server((1.0, 1.0), name="fedmed").play(FRESH, STALE, [9.0, 9.0]) == [3, 5]


def test_a_users_combine_sees_one_type_and_whose_reply_it_reads(tmp_path):
    body = """\
def combine(self, x, replies, population_weight):
    (_, fresh), (_, stale) = replies
    assert fresh.model.parameters.dtype == stale.model.parameters.dtype == torch.float32
    assert (fresh.context.device, fresh.context.device_class, fresh.context.staleness) == (0, "le", 0)
    assert (stale.context.device, stale.context.device_class, stale.context.staleness) == (1, "m", 3)
    assert fresh.unscaled_move is None and stale.unscaled_move.tolist() == [4, 8]
    self.named(x)["bias"].copy_(self.named(stale.model.parameters)["bias"])
    return x"""
    assert Server((1.0, 1.0), name=write_class(tmp_path, "fedrig.FedAvg", body)).play(FRESH, STALE) == [1, 5]
