"""Sorts samples by their owner, such as a writer or a role, without holding them all in memory."""

import tempfile
from array import array
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedrig.data.download import tell
from fedrig_core import seeds
from fedrig_core.data.partition import Indices
from fedrig_core.data.prepared import writing_array
from fedrig_core.errors import InputError
from fedrig_core.tasks.benchmark import Census

SplitName = Literal["train", "test"]
# From a sample's input and target in a file to what is stored. It raises ValueError with what was expected.
Convert = Callable[[Any, Any], tuple[Any, Any]]
_COPY_BYTES = 16_000_000


class Rows(NamedTuple):
    """Holds some of one owner's samples. Either every `Rows` of a source has a split, or none has."""

    owner: str
    x: NDArray[Any]
    y: NDArray[Any]
    split: SplitName | None = None

    @classmethod
    def of(cls, owner: str, samples: Sequence[tuple[Any, Any]], split: SplitName | None = None) -> "Rows":
        x, y = zip(*samples, strict=True)
        return cls(owner, np.array(x), np.array(y), split)


class _Spool:
    """Keeps rows on disk in the order of their arrival, and saves them in any other order."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._like: NDArray[Any] = np.empty(0)

    def add(self, rows: NDArray[Any]) -> None:
        self._like = rows
        self._file.write(rows.tobytes())

    def save(self, order: Indices, path: Path) -> None:
        self._file.flush()
        rows = np.memmap(self._file, self._like.dtype, "r").reshape(-1, *self._like.shape[1:])
        with writing_array(path, rows.dtype, (len(order), *rows.shape[1:])) as file:
            step = _COPY_BYTES // rows[:1].nbytes
            for first in range(0, len(order), step):
                file.write(rows[order[first : first + step]].tobytes())


def write_owners(
    draft: Path, source: Path, pieces: Iterable[Rows], census: Census, min_samples: int = 1
) -> list[str]:
    """Fills `draft` with both splits, and returns the owners' names in their order."""
    with tempfile.TemporaryFile(dir=draft) as x_file, tempfile.TemporaryFile(dir=draft) as y_file:
        spools = {"x": _Spool(x_file), "y": _Spool(y_file)}
        # For each owner and split, the rows in the spools.
        places: dict[str, dict[SplitName | None, array[int]]] = {}
        count = 0
        for owner, x, y, split in pieces:
            if len(y):
                spools["x"].add(x)
                spools["y"].add(y)
                held = places.setdefault(owner, {}).setdefault(split, array("q"))
                held.extend(range(count, count + len(y)))
                count += len(y)
        splits = {name: _split(name, held, census) for name, held in places.items()}
        names = _usable(splits, source, census, min_samples)
        for kind in ("train", "test"):
            parts = [splits[name][kind] for name in names]
            np.save(draft / f"{kind}_offsets.npy", np.cumsum([0, *map(len, parts)], dtype=np.int64))
            for column, spool in spools.items():
                spool.save(np.concatenate(parts), draft / f"{kind}_{column}.npy")
    return names


def _split(name: str, held: dict[SplitName | None, "array[int]"], census: Census) -> dict[str, Indices]:
    """Returns the source's own split of an owner's rows, or else a random one that the name decides."""
    if None not in held:
        return {split: np.array(held.get(split, ()), dtype=np.int64) for split in ("train", "test")}
    rows = np.array(held[None], dtype=np.int64)
    rows = rows[seeds.draw_bits_for(0, f"split of {name}", 0, np.arange(len(rows))).argsort()]
    cut = census.training_part(np.array([len(rows)])).item()
    return {"train": np.sort(rows[:cut]), "test": np.sort(rows[cut:])}


def _usable(
    splits: dict[str, dict[str, Indices]], source: Path, census: Census, min_samples: int
) -> list[str]:
    noun, names = census.owner_noun, list(splits)
    for reason, kinds, fewest in (
        ("no training samples", ["train"], 1),
        (f"fewer than {min_samples} samples", ["train", "test"], min_samples),
    ):
        kept = [name for name in names if sum(len(splits[name][kind]) for kind in kinds) >= fewest]
        if len(kept) < len(names):
            tell(f"Left out {len(names) - len(kept):,} of {len(names):,} {noun}, who have {reason}.")
        names = kept
    if not any(len(splits[name]["test"]) for name in names):
        raise InputError(
            f"{source} has no {noun} with both training and test samples. "
            "If LEAF's preprocess.sh made it, run that again with -t sample."
        )
    # Shuffled, so that a run on fewer devices gets a fair sample, whatever the order of the files.
    return sorted(names, key=lambda name: seeds.draw_bits(0, f"place of {name}"))
