"""The TCP model: worked examples, known laws, its edges, and the transfers that it was fitted to."""

import itertools
import math
import random
import statistics

import numpy as np
import pytest

from benchmarks import tcp as held_out
from benchmarks import tcp_fit
from fedrig_core.links.tcp import FITTED, SEGMENT_BYTES, Path, is_limited_by_loss, stretches

MEGABIT = 125_000


def time_s(size_bytes, path, draw=None):
    found = stretches(size_bytes, path, draw)  # without loss it may not draw, and None would raise
    return sum(wait_s + size / min(most, path.bytes_per_s) for wait_s, size, most in found)


def times_s(size_bytes, path, count=200):
    draw = random.Random(1).random
    return [time_s(size_bytes, path, draw) for _ in range(count)]


def test_without_latency_or_loss_only_the_link_counts():
    assert time_s(26e6, Path(0.0, 0.0, 1e6, "cubic")) == pytest.approx(26)


def test_a_first_window_takes_half_a_round_trip_and_each_further_one_a_whole():
    path = Path(0.1, 0.0, 1e12, "cubic")
    assert time_s(9 * SEGMENT_BYTES, path) == pytest.approx(0.05, abs=0.003)
    assert time_s(11 * SEGMENT_BYTES, path) == pytest.approx(0.15, abs=0.003)
    assert time_s(31 * SEGMENT_BYTES, path) == pytest.approx(0.25, abs=0.003)


def test_a_link_that_the_first_window_fills_costs_only_its_latency():
    assert time_s(1e6, Path(0.1, 0.0, 1e5, "cubic")) == pytest.approx(10.05, abs=0.01)


def test_the_largest_window_bounds_a_long_fast_transfer():
    assert 1e10 / time_s(1e10, Path(0.3, 0.0, 1e9, "cubic")) == pytest.approx(
        FITTED.max_window_bytes / 0.3, 0.02
    )


@pytest.mark.parametrize("loss", [0.005, 0.02])
def test_a_long_transfer_under_cubic_follows_the_square_root_law(loss):
    """Mathis et al. (1997): 1.22 segments over the root of the loss, in each round trip."""
    rate = 1e9 / time_s(1e9, Path(0.05, loss, 1e8, "cubic"), random.Random(1).random)
    assert rate == pytest.approx(1.22 * SEGMENT_BYTES / 0.05 / math.sqrt(loss), rel=0.25)


def test_loss_slows_cubic_many_times_more_than_bbr():
    cubic, bbr = (times_s(2e6, Path(0.3, 0.02, 20 * MEGABIT, each)) for each in ("cubic", "bbr"))
    assert 30 < statistics.median(cubic) < 55  # plain TCP took 41 s and 4 s
    assert 2.5 < statistics.median(bbr) < 5


def test_the_draws_alone_decide_the_spread():
    path = Path(0.062, 0.009, 39 * MEGABIT, "cubic")
    drawn = times_s(8e5, path)
    assert drawn == times_s(8e5, path)
    assert np.std(np.log(drawn)) == pytest.approx(0.73, rel=0.25)  # as 16 real transfers spread


@pytest.mark.parametrize("control", ["cubic", "bbr"])
def test_more_loss_takes_longer(control):
    losses = 0.002, 0.02, 0.1, 0.3, 0.6, 0.99
    means = [statistics.mean(times_s(5e5, Path(0.05, loss, 1e6, control), 50)) for loss in losses]
    assert means == sorted(means)


@pytest.mark.parametrize("control", ["cubic", "bbr"])
@pytest.mark.parametrize("size_bytes", [1e3, 3e5, 26e6, 1e9])
@pytest.mark.parametrize("mbps", [1, 30, 1000])
def test_a_loss_that_never_happens_changes_little(control, size_bytes, mbps):
    path = Path(0.15, 0.0, mbps * MEGABIT, control)
    lossy_s = time_s(size_bytes, path._replace(loss=1e-12), random.Random(1).random)
    assert lossy_s == pytest.approx(time_s(size_bytes, path), rel=0.02)


@pytest.mark.parametrize("control", ["cubic", "bbr"])
@pytest.mark.parametrize("loss", [0.0, 1e-300, 1e-4, 0.02, 0.5, 0.99, 1 - 1e-12])
def test_any_transfer_has_few_finite_stretches_that_hold_all_its_bytes(control, loss):
    draws = random.Random(1).random, lambda: 0.0, lambda: 1.0
    for size, round_trip_s, rate, draw in itertools.product(
        (0, 1, 1448, 2e4, 26e6, 1e11), (0.0, 0.1, 500.0), (10.0, 1e6, math.inf), draws
    ):
        found = stretches(size, Path(round_trip_s, loss, rate, control), draw)
        assert 1 <= len(found) <= 40
        assert sum(each.size_bytes for each in found) == pytest.approx(size, rel=1e-9)
        assert all(0 <= wait_s < math.inf and part >= 0 and most > 0 for wait_s, part, most in found)
        assert found[0].wait_s >= round_trip_s / 2


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (Path(0.3, 0.0, 1e9, "cubic"), False),
        (Path(0.1, 0.01, 10 * MEGABIT, "cubic"), True),  # loss leaves about 1.4 Mbit/s
        (Path(0.1, 0.01, 1 * MEGABIT, "cubic"), True),
        (Path(0.1, 0.01, 0.1 * MEGABIT, "cubic"), False),
        (Path(0.1, 0.01, 10 * MEGABIT, "bbr"), False),
        (Path(0.0, 0.5, 10 * MEGABIT, "cubic"), True),
    ],
)
def test_loss_is_the_limit_unless_the_link_is_clearly_slower(path, expected):
    assert is_limited_by_loss(path) is expected


@pytest.mark.parametrize(("is_lossy", "most"), [(False, 0.03), (True, 0.15)])
@pytest.mark.parametrize("control", ["cubic", "bbr"])
def test_the_model_stays_near_the_transfers_that_it_was_fitted_to(control, is_lossy, most):
    stored = tcp_fit.read_stored().items()
    some = {
        key: each for key, each in stored if (key.congestion_control, key.loss > 0) == (control, is_lossy)
    }
    assert len(some) >= 10
    assert np.median(tcp_fit.errors(some, FITTED)) < most


def test_the_model_is_tested_on_other_settings_than_it_was_fitted_to():
    assert not set(tcp_fit.read_stored()) & set(itertools.chain(*held_out.PARTS.values()))
