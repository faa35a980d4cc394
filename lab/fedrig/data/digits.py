"""Prepares scikit-learn's 8×8 digits (Alpaydin and Kaynak, UCI), scaled and padded to look like MNIST's."""

from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import interpolate, pad

from fedrig_core.data.prepared import Prepared, Samples, save_prepared
from fedrig_core.tasks.digits import TEST_EVERY

_DARKEST = 16


def prepare_digits(folder: Path) -> None:
    from sklearn.datasets import load_digits  # a second of importing that no other task needs

    digits = load_digits()
    small = torch.from_numpy(digits.images).unsqueeze(1) * 255 / _DARKEST
    # MNIST's digits are 20 pixels high, in the middle of 28.
    x = pad(interpolate(small, size=20, mode="bilinear"), [4] * 4).squeeze(1).round().byte().numpy()
    y = digits.target.astype(np.int64)
    is_test = np.zeros(len(y), dtype=bool)
    for label in np.unique(y):
        is_test[np.flatnonzero(y == label)[::TEST_EVERY]] = True
    save_prepared(folder, Prepared(Samples(x[~is_test], y[~is_test]), Samples(x[is_test], y[is_test])))
