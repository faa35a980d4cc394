"""Checks a user's samples and turns them into prepared data. Faults raise ValueError."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fedrig_core import seeds
from fedrig_core.data.federated import has_labels
from fedrig_core.data.prepared import Prepared, Samples

Pair = tuple[NDArray[Any], NDArray[Any]]
_SPLITS = {"train", "test", "val", "valid", "validation"}


def gather(given: Any, given_test: Any, test_share: float) -> Prepared:
    """Prepares training and test data, each given as samples or as a dict of them by device name."""
    has_owners = isinstance(given, Mapping)
    if has_owners and given and set(given) <= _SPLITS:
        raise ValueError("the keys of what data() returns name devices. Give test samples as test_data")
    if given_test is not None and isinstance(given_test, Mapping) != has_owners:
        raise ValueError("data() and test_data() should both return a dict by device, or else neither")
    train = _by_name(given, "data()")
    if empty := [name for name, (x, _) in train.items() if not len(x)]:
        raise ValueError(f"data() gives no samples{f' for {empty[0]!r}' if has_owners else ''}")
    if not train:
        raise ValueError("data() gives no devices")
    if given_test is None:
        parts = {name: _hold_out(name, pair, test_share) for name, pair in train.items()}
        train, test = ({name: both[side] for name, both in parts.items()} for side in (0, 1))
    else:
        test = _by_name(given_test, "test_data()")
        if strangers := [name for name in test if name not in train]:
            raise ValueError(f"test_data() has the device {strangers[0]!r}, which data() has not")
    names, like = list(train), next(iter(train.values()))
    kinds = [_stored_type([pair[side] for pair in (*train.values(), *test.values())]) for side in (0, 1)]
    splits = (_join(each, names, like, kinds, has_owners) for each in (train, test))
    return Prepared(next(splits), next(splits), tuple(names) if has_owners else ())


def _by_name(given: Any, what: str) -> dict[str, Pair]:
    if not isinstance(given, Mapping):
        return {"": _pair(given, what)}
    pairs = {str(name): _pair(samples, f"{what}, for {str(name)!r},") for name, samples in given.items()}
    if len(pairs) < len(given):
        raise ValueError(f"two devices of {what} have the same name as text")
    return pairs


def _pair(samples: Any, what: str) -> Pair:
    if isinstance(samples, torch.utils.data.Dataset):
        is_stream = isinstance(samples, torch.utils.data.IterableDataset)
        rows = list(samples) if is_stream else [samples[row] for row in range(len(samples))]  # type: ignore[arg-type,call-overload]
        if not all(isinstance(row, tuple | list) and len(row) == 2 for row in rows):
            raise ValueError(f"{what} gives a Dataset whose items are not (input, target) pairs")
        samples = [[_array(row[side]) for row in rows] for side in (0, 1)]
    if not isinstance(samples, tuple | list) or len(samples) != 2:
        raise ValueError(
            f"{what} gives a {type(samples).__name__}, and should give (inputs, targets) or a Dataset"
        )
    x, y = map(_array, samples)
    for name, values in (("inputs", x), ("targets", y)):
        if values.dtype.kind not in "biuf" or not values.ndim:
            raise ValueError(
                f"{what} gives {name} that are not an array of numbers. Turn any text into numbers"
            )
        rows_sound = (np.abs(values) <= np.finfo(np.float32).max).all(axis=tuple(range(1, values.ndim)))
        if not rows_sound.all():
            raise ValueError(
                f"{what} gives {name} that are missing or infinite, first in sample {rows_sound.argmin()}"
            )
    if len(x) != len(y):
        raise ValueError(f"{what} gives {len(x):,} inputs and {len(y):,} targets")
    is_label_column = y.shape[1:] == (1,) and y.dtype.kind in "biu"
    return x, y[:, 0] if is_label_column else y


def _array(values: Any) -> NDArray[Any]:
    if isinstance(values, torch.Tensor):
        return values.detach().cpu().numpy()
    array = np.asarray(values)
    # A data frame whose columns mix numbers with the booleans of `get_dummies` gives objects.
    is_mixed_frame = array.dtype == object and array.ndim == 2 and hasattr(values, "dtypes")
    if is_mixed_frame and all(each.kind in "biuf" for each in values.dtypes):
        return np.asarray(values.astype(np.float64))
    return array


def _hold_out(name: str, pair: Pair, test_share: float) -> tuple[Pair, Pair]:
    """Splits off test samples, the same for every seed. At least one sample stays for training."""
    x, y = pair
    count = min(len(x) - 1, round(test_share * len(x)))
    is_test = seeds.generator(0, f"held out {name}").permutation(len(x)) < count
    return (x[~is_test], y[~is_test]), (x[is_test], y[is_test])


def _stored_type(arrays: Sequence[NDArray[Any]]) -> type:
    """Returns the type to store the arrays in, which is one that PyTorch's layers and losses take."""
    filled = [each for each in arrays if len(each)]
    if all(each.dtype == np.uint8 and each.ndim > 1 for each in filled):
        return np.uint8  # pictures, which the model scales
    return np.float32 if any(each.dtype.kind == "f" for each in filled) else np.int64


def _join(
    pairs: Mapping[str, Pair], names: list[str], like: Pair, kinds: list[type], has_owners: bool
) -> Samples:
    filled = {name: pairs[name] for name in names if name in pairs and len(pairs[name][0])}
    for name, pair in filled.items():
        for mine, usual in zip(pair, like, strict=True):
            if mine.shape[1:] != usual.shape[1:]:
                raise ValueError(
                    f"some samples have the shape {usual.shape[1:]}, and others ({name!r}) {mine.shape[1:]}"
                )
    x: NDArray[Any]
    y: NDArray[Any]
    x, y = (
        np.concatenate(
            [like[side][:0], *(pair[side] for pair in filled.values())], dtype=kinds[side], casting="unsafe"
        )
        for side in (0, 1)
    )
    if has_labels(y) and len(y) and y.min() < 0:
        raise ValueError(f"a label is {y.min()}. Number classes from 0, and give other targets as floats")
    counts = [len(filled[name][0]) if name in filled else 0 for name in names]
    return Samples(x, y, np.cumsum([0, *counts]) if has_owners else None)
