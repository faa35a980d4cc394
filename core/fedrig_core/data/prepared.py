"""Saves and opens prepared data: NumPy files that workers memory-map, without any data library."""

import errno
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import platformdirs
from numpy.typing import DTypeLike, NDArray

from fedrig_core.errors import InputError, newer_format
from fedrig_core.userfiles import expand_home

FORMAT = 1
MARKER_NAME = "dataset.json"


@dataclass(frozen=True)
class Samples:
    """Holds inputs and targets as they are stored."""

    x: NDArray[Any]
    y: NDArray[Any]  # one whole number a sample is a label; anything else is a target
    offsets: NDArray[np.int64] | None = None  # where each natural owner's samples begin, then the total


@dataclass(frozen=True)
class Prepared:
    """Holds a stored data set, before it is divided among devices."""

    train: Samples
    test: Samples
    owner_names: tuple[str, ...] = ()


def data_root() -> Path:
    chosen = os.environ.get("FEDRIG_DATA")
    return expand_home(chosen).absolute() if chosen else platformdirs.user_cache_path("fedrig") / "data"


def is_prepared(folder: Path) -> bool:
    return os.path.isfile(folder / MARKER_NAME)  # noqa: PTH113 (Path.is_file raises if a folder is closed to us)


def cannot_write(path: Path, error: OSError) -> InputError:
    reason = error.strerror or f"the disk is full ({error})"  # np.save reports a short write without a code
    return InputError(f"Cannot write {path}: {reason}. Set FEDRIG_DATA to another folder.")


def damaged(folder: Path, error: Exception) -> InputError:
    mend = "Delete it to have it prepared again."
    return InputError(f"The prepared data in {folder} is damaged ({error}). {mend}")


def check_room(folder: Path, needed_bytes: int) -> None:
    """Refuses data that cannot fit, before minutes are spent on filling the disk."""
    if needed_bytes > (free_bytes := shutil.disk_usage(folder.parent).free):
        sizes = f"{needed_bytes / 1e6:,.0f} MB are needed, and {free_bytes / 1e6:,.0f} MB are free"
        raise OSError(errno.ENOSPC, f"{os.strerror(errno.ENOSPC)} ({sizes})")


@contextmanager
def writing_array(path: Path, dtype: DTypeLike, shape: tuple[int, ...]) -> Iterator[BinaryIO]:
    """Opens a .npy file to append rows to. It is not mapped, or a full disk would kill the process."""
    with path.open("wb") as file:
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        yield file


@contextmanager
def preparing(folder: Path, names: Sequence[str] = ()) -> Iterator[Path]:
    """Yields a draft folder for `{train,test}_{x,y,offsets}.npy`, which becomes `folder` when whole.

    `names` are the owners', and are read at the end, so the block may still add to them.
    """
    draft = folder.with_name(f".{folder.name}-{uuid.uuid4().hex[:8]}")
    try:
        if folder.exists() and not is_prepared(folder) and (folder.is_file() or any(folder.iterdir())):
            raise InputError(
                f"{folder} is in the way: it is not data that fedrig prepared. "
                "Move it, or set FEDRIG_DATA to another folder."
            )
        draft.mkdir(parents=True)
        yield draft
        (draft / MARKER_NAME).write_text(
            json.dumps({"format": FORMAT, "owner_names": list(names)}), encoding="utf-8"
        )
        draft.rename(folder)
    except OSError as error:
        if not is_prepared(folder):  # another run may have been quicker
            raise cannot_write(folder, error) from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def save_prepared(folder: Path, data: Prepared, extras: Mapping[str, bytes] | None = None) -> None:
    with preparing(folder, data.owner_names) as draft:
        for name, content in (extras or {}).items():
            (draft / name).write_bytes(content)
        save_samples(draft, "train", data.train)
        save_samples(draft, "test", data.test)


def save_samples(draft: Path, split: str, samples: Samples) -> None:
    for name, values in vars(samples).items():
        if values is not None:
            np.save(draft / f"{split}_{name}.npy", values)


def open_samples(folder: Path, split: str) -> Samples:
    def mapped(name: str) -> NDArray[Any]:
        return np.asarray(np.load(folder / f"{split}_{name}.npy", mmap_mode="r", allow_pickle=False))

    try:
        x, y = mapped("x"), mapped("y")
        if len(x) != len(y):
            raise ValueError(f"{len(x):,} samples have {len(y):,} labels")
        return Samples(x, y, mapped("offsets") if (folder / f"{split}_offsets.npy").exists() else None)
    except (OSError, ValueError, TypeError, EOFError) as error:
        raise damaged(folder, error) from error


def open_prepared(folder: Path) -> Prepared:
    try:
        marker = json.loads((folder / MARKER_NAME).read_text(encoding="utf-8"))
        if (version := marker["format"]) != FORMAT:
            raise newer_format(folder, version)
        names = tuple(marker.get("owner_names", ()))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise damaged(folder, error) from error
    return Prepared(open_samples(folder, "train"), open_samples(folder, "test"), names)


def arrays_sha256(*arrays: NDArray[Any]) -> str:
    digest = hashlib.sha256()
    for values in arrays:
        digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()
