import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from fedrig_core.data.federated import federate
from fedrig_core.data.partition import apportion, deal_test, deal_training
from fedrig_core.data.prepared import Prepared, Samples
from fedrig_core.errors import ExperimentError
from fedrig_core.experiment.schema import Data

LABELS = np.random.default_rng(0).permutation(np.repeat(np.arange(10), 600))
partitions = st.sampled_from(["iid", "shards", "dirichlet"])


def table(labels, owners, devices):
    """Each device's count of each label."""
    return np.bincount(owners * 10 + labels, minlength=devices * 10).reshape(devices, 10)


def dealt(seed=1, **settings):
    return table(LABELS, deal_training(LABELS, Data(**settings), seed), settings["devices"])


def test_iid_gives_equal_shares_of_every_label():
    counts = dealt(partition="iid", devices=7)
    assert set(counts.sum(1)) == {857, 858}
    assert counts == approx(np.full((7, 10), 600 / 7), abs=30)


@pytest.mark.parametrize("shards", [1, 2, 3])
def test_shards_give_each_device_few_labels(shards):
    counts = dealt(partition="shards", devices=100, shards_per_device=shards)
    assert set(counts.sum(1)) == {60}
    assert not (counts % (60 // shards)).any()
    assert (counts > 0).sum(1).max() == shards


@pytest.mark.parametrize("alpha", [0.2, 1, 10])
def test_dirichlet_shares_have_the_distributions_variance(alpha):
    shares = (
        np.array([dealt(seed, partition="dirichlet", devices=10, alpha=alpha) for seed in range(20)]) / 600
    )
    assert shares.var() == approx(0.1 * 0.9 / (10 * alpha + 1), rel=0.15)


@given(partitions, st.integers(1, 150), st.sampled_from([1e-12, 1e-3, 0.5, 1e12]), st.integers(0, 99))
def test_every_device_gets_samples_whatever_their_order(partition, devices, alpha, seed):
    labels, settings = LABELS[:300], Data(partition=partition, devices=devices, alpha=alpha)
    counts = np.bincount(deal_training(labels, settings, seed))
    assert (len(counts), counts.sum()) == (devices, 300)
    assert counts.min() >= 1
    assert np.bincount(deal_training(np.sort(labels), settings, seed)).tolist() == counts.tolist()


@given(partitions, st.integers(1, 60))
def test_test_samples_follow_the_training_samples(partition, devices):
    owners, test_labels = deal_training(LABELS, Data(partition=partition, devices=devices), 1), LABELS[:1000]
    tested = table(test_labels, deal_test(test_labels, LABELS, owners, devices, 1), devices)
    fair = table(LABELS, owners, devices) / 600 * np.bincount(test_labels)
    assert np.abs(tested - fair).max() < 1


def test_a_label_that_nobody_trains_on_is_still_tested():
    owners = deal_test(np.array([0, 2, 2]), np.array([0, 1]), np.array([1, 0]), 2, 1)
    assert (owners[0], sorted(owners[1:])) == (1, [0, 1])


@pytest.mark.parametrize(
    ("weights", "total", "expected"), [([55, 44, 1], 8, [4, 4, 0]), ([0, 1, 2], 10, [0, 3, 7]), ([1], 0, [0])]
)
def test_apportion_goes_by_the_largest_remainder(weights, total, expected):
    assert apportion(np.array(weights, dtype=float), total).tolist() == expected


@pytest.mark.parametrize("partition", ["iid", "shards", "dirichlet"])
def test_devices_hold_every_sample_once_with_its_own_label(partition):
    samples = Samples(np.arange(6000), LABELS)
    data = federate(Prepared(samples, samples), Data(partition=partition, devices=9), 1, lambda x: x)
    for split in (data.train, data.test):
        batches = [split.shard(device).batch(np.arange(split.counts[device])) for device in range(9)]
        rows, labels = (np.concatenate([batch[part].numpy() for batch in batches]) for part in (0, 1))
        assert sorted(rows) == list(range(6000))
        assert (labels == LABELS[rows]).all()


def test_more_shards_than_samples_is_refused():
    with pytest.raises(ExperimentError, match=r"at least 8,000 .* has 6,000.* data\.shards_per_device"):
        dealt(partition="shards", devices=4000)
