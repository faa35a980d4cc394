"""fedrig's combiners, against values worked out by hand or with NumPy."""

import numpy as np
import pytest
import torch
from pytest import approx

from fedrig_core.algorithms import ALGORITHMS, robust
from fedrig_core.algorithms.fedavg import FedAvg
from tests.parts.server import Sent, Server

MOVES = [[1.0, 8.0], [2.0, 0.0], [3.0, 1.0], [7.0, 2.0], [100.0, -50.0]]
WEIGHTED = [Sent(move, samples) for move, samples in zip(MOVES, (4, 1, 1, 1, 1), strict=True)]


@pytest.mark.parametrize("name", ["fedavg", "fedprox", "fedpd_faithful"])
@pytest.mark.parametrize(
    ("settings", "move"),
    [
        ({"combiner": "mean"}, [116 / 8, -15 / 8]),
        ({"combiner": "median"}, [3, 1]),
        ({"combiner": "trimmed_mean", "trim_share": 0.2}, [4, 1]),
        ({"combiner": "trimmed_mean", "trim_share": 0.0}, [113 / 5, -39 / 5]),
        (
            {"combiner": "krum"},
            [3, 1],
        ),  # its two nearest are 2 and 17 away, squared; those of [2, 0] 2 and 29
    ],
)
def test_a_combiner_by_hand(name, settings, move):
    assert Server((1.0, -1.0), name=name, **settings).play(*WEIGHTED) == approx([1 + move[0], move[1] - 1])


def krum(rows, faults):
    scores = [sum(sorted(((row - other) ** 2).sum() for other in rows)[1 : -faults - 1]) for row in rows]
    return rows[np.argmin(scores)]


@pytest.mark.parametrize("count", [7, 8, 13])
def test_combiners_match_numpy_from_disk(count, monkeypatch):
    monkeypatch.setattr(robust, "_BLOCK_BYTES", 200)
    rows = np.random.default_rng(count).normal(size=(count, 37)).astype(np.float32)
    quarter = count // 4
    for settings, expected in [
        ({"combiner": "median"}, np.median(rows, axis=0)),
        ({"combiner": "trimmed_mean", "trim_share": 0.25}, np.sort(rows, 0)[quarter:-quarter].mean(0)),
        ({"combiner": "krum"}, krum(rows, (count - 3) // 2)),
        ({"combiner": "krum", "krum_faults": 0}, krum(rows, 0)),
    ]:
        assert Server([0.0] * 37, **settings).play(*rows.tolist()) == approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("share", "count", "trimmed"), [(0.29, 100, 29), (0.1, 9, 0), (0.4999999999999, 2, 0)]
)
def test_the_trimmed_count_is_rounded_down_and_logged(share, count, trimmed):
    server = Server(combiner="trimmed_mean", trim_share=share)
    expected = np.mean(np.arange(trimmed, count - trimmed) ** 2)
    assert server.play(*([float(each**2), 0.0] for each in range(count)))[0] == approx(expected)
    assert server.algorithm.diagnostics == {"trimmed": trimmed}


@pytest.mark.parametrize(
    ("combiner", "mean"), [("mean", 31), ("median", 2), ("trimmed_mean", 2), ("krum", 2)]
)
def test_only_the_mean_lets_one_device_decide_a_float_buffer(combiner, mean):
    server = Server(buffers={"mean": 0.0, "count": 0}, combiner=combiner)
    server.play(*(Sent([0.0, 0.0], buffers={"mean": each, "count": int(each)}) for each in (1.0, 90.0, 2.0)))
    assert server.model.buffers == {"mean": torch.tensor(float(mean)), "count": torch.tensor(90)}


def test_scaffold_steps_by_the_median_and_keeps_the_mean_of_the_controls():
    server = Server(name="scaffold", combiner="median", server_learning_rate=2)
    updates = [Sent(each.move, each.samples, vectors={"control_change": each.move}) for each in WEIGHTED]
    assert server.play(*updates) == [6, 2]
    assert server.algorithm.server_state["control"].tolist() == approx([11.6, -1.5])


def test_fedpd_steps_by_the_median_and_keeps_the_mean_of_the_duals():
    server = Server(name="fedpd", combiner="median", eta=2)
    assert server.play(*WEIGHTED) == approx([3 + 11.6, 1 - 1.5])
    assert server.algorithm.server_state["dual"].tolist() == approx([5.8, -0.75])


def test_fedbuff_takes_the_median_of_the_scaled_moves():
    server = Server(name="fedbuff", combiner="median", server_learning_rate=0.5)
    assert server.play([1.0, 1.0], Sent([4.0, 40.0], staleness=3), [3.0, 3.0]) == [1, 1.5]


def test_who_combines_in_a_way_of_their_own():
    class Mixin:
        def combine(self, x, replies, population_weight): ...

    assert {name for name, kind in ALGORITHMS.items() if kind.combines_itself()} == {"qfedavg", "fedmed"}
    assert type("Mixed", (Mixin, FedAvg), {}).combines_itself()
    assert type("Whole", (ALGORITHMS["scaffold"],), {"aggregate": Mixin.combine}).combines_itself()
    assert not type("OnDevices", (ALGORITHMS["scaffold"],), {"reply": Mixin.combine}).combines_itself()
