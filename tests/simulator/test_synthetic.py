"""The figures are those of the paper's Table 5, and of LEAF's own generator."""

import numpy as np
import pytest

from fedrig.data.synthetic import generate_clients
from fedrig_core.tasks import synthetic


def test_sizes_give_table_5():
    sizes = synthetic.client_sizes(10_000)
    mean, sd = sizes.mean(), sizes.std()
    skewness = ((sizes - mean) ** 3).mean() / sd**3
    assert sizes.sum() == 1_011_245
    assert np.round([mean, sd, sd / mean, skewness], 2).tolist() == [101.12, 201.03, 1.99, 3.26]
    assert sizes[:10].tolist() == [86, 33, 52, 6, 11, 784, 11, 153, 7, 672]
    assert (sizes > 5).sum() == (synthetic.sizes_for(9367) > 5).sum() == synthetic.PAPER_DEVICES


def test_samples_are_those_of_leaf():
    clients = generate_clients(synthetic.client_sizes(10_000))
    x, y = next(clients)
    assert x[0, :3] == pytest.approx([1.07498543, 0.9781692, -1.23583332], abs=5e-9)
    assert y[:10].tolist() == [3, 3, 1, 1, 3, 8, 3, 1, 1, 3]
    labels = [y, *(y for _, y in clients)]
    totals = [50_702, 115_902, 34_932, 156_894, 80_110, 93_211, 119_761, 266_041, 65_789, 27_903]
    assert np.bincount(np.concatenate(labels)).tolist() == totals
    assert round(np.mean([each.min() == each.max() for each in labels]), 2) == 0.47
