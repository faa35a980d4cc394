"""The server's half, on updates small enough to work by hand."""

import tempfile

import numpy as np
import pytest
import torch

from fedrig_core.aggregation.screening import Screener
from fedrig_core.algorithms import robust
from fedrig_core.algorithms.fedavg import Reply, Update
from fedrig_core.learning.weights import Weights
from fedrig_core.user_code.lookup import build_algorithm
from tests.algorithms.harness import Rig, make_experiment


def update(values, samples=1, loss=None):
    return Update(Reply(Weights(torch.tensor(values, dtype=torch.float32)), loss_before=loss), samples)


def aggregate(algorithm, start, updates):
    return algorithm.aggregate(Weights(torch.tensor(start)), iter(updates), 1000).parameters.tolist()


@pytest.mark.parametrize(("weighting", "expected"), [("samples", 7), ("uniform", 6)])
def test_fedavg_normalises_over_the_accepted_updates(weighting, expected):
    fedavg = build_algorithm(make_experiment(weighting=weighting))
    assert aggregate(fedavg, [1.0], [update([4], 10), update([8], 30)]) == [expected]


def test_sums_are_taken_in_float64():
    fedavg = build_algorithm(make_experiment())
    assert aggregate(fedavg, [0.0], [update([2**30]), update([3]), update([-(2**30)])]) == [1]


@pytest.mark.parametrize("order", [1, -1])
def test_a_qfedavg_step_by_hand(order):
    # L = 2, so d = (2, 0) and (0, 4). h = 2·1·4 + 2·1 = 10 and 2·3·16 + 2·9 = 114.
    qfedavg = build_algorithm(make_experiment("qfedavg", {"learning_rate": 0.5}, q=2))
    updates = [update([-1, 0], loss=1.0), update([0, -2], loss=3.0)][::order]
    assert aggregate(qfedavg, [0.0, 0.0], updates) == pytest.approx([-2 / 124, -36 / 124])
    assert qfedavg.diagnostics == {"step_scale": pytest.approx(20 / 124)}


def test_qfedavg_survives_a_loss_of_zero():
    qfedavg = build_algorithm(make_experiment("qfedavg", q=0.5))
    assert aggregate(qfedavg, [1.0], [update([1], loss=0.0)]) == [1]


def test_qfedavg_survives_a_loss_whose_power_overflows():
    qfedavg = build_algorithm(make_experiment("qfedavg", q=20))
    assert aggregate(qfedavg, [0.0], [update([9], loss=1.0), update([5], loss=1e30)]) == pytest.approx([5])


@pytest.mark.parametrize(
    ("values", "expected"), [([5], 5), ([1, 4], 2.5), ([9, 1, 2], 2), ([100, 1, 4, 2], 3)]
)
def test_fedmed_is_unweighted_and_averages_the_middle_two(values, expected):
    updates = [update([value], samples=10**place) for place, value in enumerate(values)]
    assert aggregate(build_algorithm(make_experiment("fedmed")), [0.0], updates) == [expected]


@pytest.mark.parametrize("count", [5, 6])
def test_fedmed_gives_the_same_median_from_disk(count, monkeypatch, tmp_path):
    folders, make_file = [], tempfile.TemporaryFile
    monkeypatch.setattr(robust, "_BLOCK_BYTES", 200)
    monkeypatch.setattr(
        tempfile, "TemporaryFile", lambda **options: folders.append(options["dir"]) or make_file(**options)
    )
    algorithm = build_algorithm(make_experiment("fedmed"))
    algorithm.scratch_dir = tmp_path
    rows = np.random.default_rng(0).integers(-999, 999, (count, 37))
    assert aggregate(algorithm, [0.0] * 37, map(update, rows)) == np.median(rows, axis=0).tolist()
    assert folders == [str(tmp_path)]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
def test_a_reply_is_finite_only_if_all_of_it_is(bad):
    good, spoilt = torch.ones(2), torch.tensor([1, bad])
    assert Reply(Weights(good, {"count": torch.tensor(1)}), {"change": good}, 0.0).is_finite()
    assert Reply(None).is_finite()
    assert not Reply(Weights(spoilt)).is_finite()
    assert not Reply(Weights(good, {"mean": spoilt})).is_finite()
    assert not Reply(Weights(good), {"change": spoilt}).is_finite()
    assert not Reply(Weights(good), loss_before=bad).is_finite()


@pytest.mark.parametrize("bad", [float("nan"), float("inf")])
@pytest.mark.parametrize("place", range(3))
def test_among_updates_that_are_screened_together_only_the_spoilt_one_is_rejected(bad, place):
    screener = Screener(build_algorithm(make_experiment()), pytest.fail)
    good, spoilt = torch.ones(2), torch.tensor([1, bad])
    for reply in (
        Reply(Weights(spoilt)),
        Reply(Weights(good, {"mean": spoilt})),
        Reply(Weights(good), {"change": spoilt}),
        Reply(Weights(good), loss_before=bad),
    ):
        updates = [update([1, 2]), update([3, 4], samples=0)]
        expected = [updates[0], "zero_weight"]
        assert screener.screen_together(updates) == expected
        updates.insert(place, Update(reply, 1))
        expected.insert(place, "not_finite")
        assert screener.screen_together(updates) == expected


def test_faithful_fedpd_skips_its_share_of_exchanges():
    algorithm = build_algorithm(make_experiment("fedpd_faithful", skip_probability=0.3))
    assert np.mean([algorithm.exchanges_in(number) for number in range(4000)]) == pytest.approx(0.7, abs=0.03)


def test_no_model_travels_for_a_skipped_exchange():
    rig = Rig(make_experiment("fedpd_faithful"))
    rig.algorithm.exchanges_in = lambda round_number: round_number != 1
    start = rig.model.parameters
    assert torch.equal(rig.play(2), start)
    assert all(reply.model is None for reply in rig.replies.values())
    assert rig.algorithm.broadcast(rig.model, 2).model is None
    rig.play(2)
    assert rig.algorithm.broadcast(rig.model, 3).model is rig.model
