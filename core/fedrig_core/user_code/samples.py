"""Checks a user's samples and turns them into prepared data. Faults raise ValueError."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedrig_core.data.federated import has_labels
from fedrig_core.data.fields import describe_form
from fedrig_core.data.partition import held_out
from fedrig_core.data.prepared import Prepared, Samples
from fedrig_core.user_code.owners import Given
from fedrig_core.user_code.sample_arrays import Pair, pair_of, stored_type


def gather(given: Any, given_test: Any, test_share: float) -> Prepared:
    """Prepares training and test data, each given as samples or as a dict of them by device name."""
    return gather_with(pair_of, Given.of(given, given_test), test_share)


def gather_with(read: Callable[[Any, str], Pair], given: Given, test_share: float) -> Prepared:
    """Prepares what `read` makes of each device's samples. It is also told what a message calls them."""
    train = {name: read(own, given.describe("data()", name)) for name, own in given.train.items()}
    if empty := [name for name, (x, _) in train.items() if not len(x)]:
        raise ValueError(f"data() gives no samples{f' for {empty[0]!r}' if given.has_owners else ''}")
    if given.test is None:
        parts = {name: _hold_out(name, pair, test_share) for name, pair in train.items()}
        train, test = ({name: both[side] for name, both in parts.items()} for side in (0, 1))
    else:
        test = {name: read(own, given.describe("test_data()", name)) for name, own in given.test.items()}
    names, like = list(train), next(iter(train.values()))
    for name, pair in (*train.items(), *test.items()):
        _check_same_form(name, pair, like)
    kinds = [stored_type([pair[side] for pair in (*train.values(), *test.values())]) for side in (0, 1)]
    splits = (_join(each, names, like, kinds, given.has_owners) for each in (train, test))
    return Prepared(next(splits), next(splits), tuple(names) if given.has_owners else ())


def _hold_out(name: str, pair: Pair, test_share: float) -> tuple[Pair, Pair]:
    x, y = pair
    is_test = held_out(name, len(x), test_share)
    return (x[~is_test], y[~is_test]), (x[is_test], y[is_test])


def _check_same_form(name: str, pair: Pair, like: Pair) -> None:
    for mine, usual in zip(map(describe_form, pair), map(describe_form, like), strict=True):
        if len(pair[0]) and mine != usual:
            raise ValueError(f"some samples have the shape {usual}, and others ({name!r}) {mine}")


def _join(
    pairs: Mapping[str, Pair], names: list[str], like: Pair, kinds: list[np.dtype[Any]], has_owners: bool
) -> Samples:
    filled = {name: pairs[name] for name in names if name in pairs and len(pairs[name][0])}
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
