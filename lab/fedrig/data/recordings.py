"""Cuts recordings of motion into windows, and saves them by person for the activity tasks."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedrig.data.download import tell
from fedrig_core.data.prepared import Samples, save_samples
from fedrig_core.errors import InputError
from fedrig_core.tasks.har import TEST_SHARE, WHOLE

_MAX_READING = 10_000  # in m/s² or rad/s, far beyond any wearable's range


class Window(NamedTuple):
    """Holds one sample, and whether its own device is tested on it."""

    readings: NDArray[np.float32]
    label: int
    is_test: bool


def reading_of(cell: str) -> float:
    """Parses one axis of one reading. It raises ValueError with what is wrong."""
    try:
        if abs(value := float(cell)) <= _MAX_READING:
            return value
    except ValueError:
        pass
    raise ValueError(f"a reading should be a number such as -9.81, not {cell!r:.40}")


def cut(readings: NDArray[np.float64], rows: int) -> NDArray[np.float32]:
    """Returns windows that do not overlap. Readings left over at the end are dropped."""
    windows = len(readings) // rows
    return readings[: windows * rows].astype(np.float32).reshape(windows, rows, readings.shape[1])


def last_are_test(count: int) -> list[bool]:
    """Marks the last fifth of `count` things for testing: at least one, unless there is no other."""
    tested = min(count - 1, max(1, round(count * TEST_SHARE)))
    return [place >= count - tested for place in range(count)]


def save_people(draft: Path, source: Path, people: Mapping[str, Sequence[Window]]) -> list[str]:
    """Fills `draft` with the people's windows, and returns their names in order."""
    names = sorted(name for name, windows in people.items() if windows)
    if not names:
        raise InputError(f"--from {source}: no recording there is long enough for one window.")
    if too_short := sorted(people.keys() - names):
        tell(f"Left out {', '.join(too_short)}, whose recordings are too short for one window.")
    windows = [window for name in names for window in people[name]]
    x, y, is_test = (np.array(column) for column in zip(*windows, strict=True))
    person = np.repeat(np.arange(len(names)), [len(people[name]) for name in names])
    for split, is_kept in ((WHOLE, np.ones_like(is_test)), ("train", ~is_test), ("test", is_test)):
        offsets = np.searchsorted(person[is_kept], np.arange(len(names) + 1))
        save_samples(draft, split, Samples(x[is_kept], y[is_kept], offsets))
    return names
