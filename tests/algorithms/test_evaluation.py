import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from fedrig_core.data.federated import Split
from fedrig_core.learning.evaluation import evaluate, jain_index


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0.1] * 4, 1),
        ([1, 0, 0, 0], 0.25),
        ([1, 2, 3], 36 / 42),
        ([1e-200, 0], 0.5),
        ([], None),
        ([0, 0], None),
    ],
)
def test_jains_index(values, expected):
    assert jain_index(np.array(values, dtype=float)) == pytest.approx(expected)


@pytest.mark.parametrize("bad", [-0.1, math.nan, math.inf])
def test_jains_index_refuses_what_is_no_accuracy(bad):
    with pytest.raises(ValueError, match="Jain"):
        jain_index(np.array([0.5, bad]))


@given(st.lists(st.floats(0, 1), min_size=1).filter(any))
def test_jains_index_lies_between_one_over_n_and_one(values):
    assert 1 / len(values) - 1e-12 <= jain_index(np.array(values)) <= 1 + 1e-12


def split_of(logits, labels, offsets, rows=None):
    rows = None if rows is None else np.array(rows)
    x = np.array(logits, dtype=np.float32).reshape(-1, 2)
    return Split(x, np.array(labels, dtype=np.int64), np.array(offsets), rows, lambda inputs: inputs)


def test_scores_by_hand():
    # Every sample is called class 0, with odds of 3 to 1. The middle device has no test data.
    test = split_of([[math.log(3), 0]] * 5, [1, 1, 1, 0, 0], [0, 1, 1, 5], rows=[4, 0, 1, 2, 3])
    scores = evaluate(nn.Dropout(0.9), test)
    assert scores.evaluated_devices == 2
    assert scores.accuracy == (1 + 0.25) / 2
    assert scores.weighted_accuracy == 2 / 5
    assert scores.jain == pytest.approx(1.25**2 / (2 * (1 + 0.25**2)))
    assert scores.loss == pytest.approx(-(2 * math.log(0.75) + 3 * math.log(0.25)) / 5)
    assert np.flatnonzero(scores.accuracy_histogram).tolist() == [5, 19]


def test_an_accuracy_on_a_bins_edge_falls_in_the_bin_that_starts_there():
    labels = [int(place >= right) for right in range(20) for place in range(20)]
    scores = evaluate(nn.Identity(), split_of([[1, 0]] * 400, labels, range(0, 401, 20)))
    assert scores.accuracy_histogram == [1] * 20


def test_a_diverged_model_scores_nothing():
    scores = evaluate(nn.Identity(), split_of([[math.nan] * 2] * 2, [0, 1], [0, 2]))
    assert (scores.accuracy, scores.weighted_accuracy, scores.jain, scores.loss) == (0, 0, None, None)


def test_without_test_data_there_are_no_scores():
    scores = evaluate(nn.Identity(), split_of([], [], [0, 0]))
    assert (scores.accuracy, scores.jain, scores.loss, scores.evaluated_devices) == (None, None, None, 0)
