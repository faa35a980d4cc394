"""A prepared data set: NumPy files that workers memory-map, so that they need no data libraries."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from numpy.typing import NDArray

from fedrig_core.errors import InputError

FORMAT = 1
_MARKER = "dataset.json"


@dataclass(frozen=True)
class Samples:
    x: NDArray[Any]
    y: NDArray[np.int64]
    offsets: NDArray[np.int64] | None = None  # where each natural owner's samples begin, then the total


@dataclass(frozen=True)
class Prepared:
    train: Samples
    test: Samples


def data_root() -> Path:
    return Path(os.environ.get("FEDRIG_DATA") or platformdirs.user_cache_path("fedrig") / "data").absolute()


def is_prepared(folder: Path) -> bool:
    return (folder / _MARKER).is_file()


@contextmanager
def preparing(folder: Path) -> Iterator[Path]:
    """A draft folder to fill with `{train,test}_{x,y,offsets}.npy`. It becomes `folder` only when whole."""
    draft = folder.with_name(f".{folder.name}-{uuid.uuid4().hex[:8]}")
    try:
        draft.mkdir(parents=True)
        yield draft
        (draft / _MARKER).write_text(json.dumps({"format": FORMAT}), encoding="utf-8")
        if not is_prepared(folder):  # another run may have been quicker
            draft.rename(folder)
    except OSError as error:
        raise InputError(
            f"Cannot write {folder}: {error.strerror}. Set FEDRIG_DATA to another folder."
        ) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def save_prepared(folder: Path, data: Prepared) -> None:
    with preparing(folder) as draft:
        for split, samples in (("train", data.train), ("test", data.test)):
            for name, values in vars(samples).items():
                if values is not None:
                    np.save(draft / f"{split}_{name}.npy", values)


def open_prepared(folder: Path) -> Prepared:
    def mapped(name: str) -> NDArray[Any]:
        return np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r", allow_pickle=False))

    def samples(split: str) -> Samples:
        has_owners = (folder / f"{split}_offsets.npy").exists()
        return Samples(
            mapped(f"{split}_x"), mapped(f"{split}_y"), mapped(f"{split}_offsets") if has_owners else None
        )

    try:
        version = json.loads((folder / _MARKER).read_text(encoding="utf-8"))["format"]
        if version != FORMAT:
            raise InputError(f"{folder} has format {version}, which needs a newer fedrig.")
        return Prepared(samples("train"), samples("test"))
    except (OSError, ValueError, KeyError, EOFError) as error:
        raise InputError(
            f"The prepared data in {folder} is damaged ({error}). Delete it to have it prepared again."
        ) from error
