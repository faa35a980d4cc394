"""Prepares CIFAR-10 (Krizhevsky, 2009) from its own batches, from Parquet, or from folders of pictures."""

import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fedrig.data.archives import Member, members
from fedrig.data.cifar_pickles import read_batch
from fedrig.data.download import Checksum, addresses_of, download, tell
from fedrig.data.sources import in_one_folder
from fedrig.data.tables import label_of, pixels_of
from fedrig.terminal import printable
from fedrig_core.data.prepared import Samples, save_samples
from fedrig_core.errors import InputError
from fedrig_core.tasks.cifar10 import CLASSES, SIDE

HOMES: Sequence[str] = ["https://www.cs.toronto.edu/~kriz"]
FILE = "cifar-10-binary.tar.gz"
CHECKSUM = Checksum("sha256", "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd")
_EXPECTED = (
    f"{FILE} or cifar-10-python.tar.gz, the Parquet files of Hugging Face's uoft-cs/cifar10, or pictures in "
    "train/CLASS and test/CLASS, in an archive or in a folder"
)
_BATCHES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
_PIXELS = 3 * SIDE * SIDE
_Images = tuple[NDArray[np.uint8], list[Any]]


class _Form(NamedTuple):
    """Describes one of the forms in which CIFAR-10 is published."""

    name: str
    pattern: str  # of the end of a file's path, in lower case; its group is "test" for test images
    read: Callable[[Member], _Images]  # it raises ValueError with what is wrong

    def match(self, path: Path) -> re.Match[str] | None:
        return re.search(f"/{self.pattern}$", path.as_posix().lower())


def fetch_cifar10(downloads: Path) -> list[Path]:
    tell("CIFAR-10 is a download of 170 MB.")
    by_hand = f"Try again, or run: fedrig data prepare cifar10 --from PATH. PATH is {_EXPECTED}."
    return [download(addresses_of("cifar10", FILE, HOMES), downloads / FILE, CHECKSUM, by_hand)]


def convert_cifar10(draft: Path, source: Path, files: Sequence[Path]) -> list[str]:
    found = sorted(members(files, lambda path: any(form.match(path) for form in _FORMS), draft))
    if not (forms := [form for form in _FORMS if any(form.match(each.path) for each in found)]):
        raise InputError(f"--from {source}: found no CIFAR-10 there. Name {_EXPECTED}.")
    form = forms[0]
    if forms[1:]:
        tell(f"Reading the {form.name}, and not the {' or the '.join(each.name for each in forms[1:])}.")
    found = [each for each in found if form.match(each.path)]
    _check_one_whole_copy(form, [each.path for each in found])
    for split in ("train", "test"):
        parts = [_read(form, each) for each in found if _split_of(form, each.path) == split]
        labels = np.array([label for _, labels in parts for label in labels], dtype=np.int64)
        if absent := [name for label, name in enumerate(CLASSES) if label not in labels]:
            raise InputError(
                f"--from {source}: the {split} images have no {', '.join(absent)}. Name all of {_EXPECTED}."
            )
        save_samples(draft, split, Samples(np.concatenate([images for images, _ in parts]), labels))
    return []


def _split_of(form: _Form, path: Path) -> str:
    match = form.match(path)
    return "test" if match and match[1] == "test" else "train"


def _check_one_whole_copy(form: _Form, paths: Sequence[Path]) -> None:
    in_one_folder([path.parents[1] for path in paths] if form.read is _read_picture else paths)
    if form.read in (_read_binary, _read_pickle):
        stems = {path.stem.lower() for path in paths}
        if absent := [name for name in _BATCHES if name not in stems]:
            raise InputError(f"{paths[0].parent} lacks {', '.join(absent)}. Fetch CIFAR-10 again.")


def _read(form: _Form, member: Member) -> _Images:
    try:
        images, labels = form.read(member)
        if len(images) != len(labels):
            raise ValueError(f"it has {len(images):,} images and {len(labels):,} labels")
        return images, [label_of(label, len(CLASSES)) for label in labels]
    except ValueError as error:
        message = f"{member.path}: {error}. Check that it is CIFAR-10's, as it was published."
        raise InputError(printable(message)) from error


def _from_planes(rows: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Turns rows that hold all the red, then the green, then the blue, into images with colour last."""
    if rows.shape[1:] != (_PIXELS,):
        raise ValueError(f"an image should be {_PIXELS:,} bytes")
    return np.ascontiguousarray(rows.reshape(-1, 3, SIDE, SIDE).transpose(0, 2, 3, 1))


def _read_binary(member: Member) -> _Images:
    if not member.content or len(member.content) % (1 + _PIXELS):
        raise ValueError(f"it is not a whole number of records of {1 + _PIXELS:,} bytes")
    records = np.frombuffer(member.content, np.uint8).reshape(-1, 1 + _PIXELS)
    return _from_planes(records[:, 1:]), records[:, 0].tolist()


def _read_pickle(member: Member) -> _Images:
    rows, labels = read_batch(member.content)
    return _from_planes(rows), labels


def _read_table(member: Member) -> _Images:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        table = parquet.ParquetFile(io.BytesIO(member.content)).read(use_threads=False)
    except (pa.ArrowException, OSError) as error:
        raise ValueError("it is not a whole Parquet file") from error
    if not {"img", "label"} <= set(table.column_names):
        raise ValueError("it should have the columns img and label")
    return np.stack([_pixels(cell) for cell in table["img"].to_pylist()]), table["label"].to_pylist()


def _read_picture(member: Member) -> _Images:
    if (name := member.path.parent.name.lower()) not in CLASSES:
        raise ValueError(f"its folder should be named one of {', '.join(CLASSES)}")
    return _pixels({"bytes": member.content})[None], [CLASSES.index(name)]


def _pixels(picture: Any) -> NDArray[np.uint8]:
    pixels = pixels_of(picture, "RGB", side=None)
    if pixels.shape[:2] != (SIDE, SIDE):
        raise ValueError(f"a picture should be {SIDE}×{SIDE} pixels, not {pixels.shape[1]}×{pixels.shape[0]}")
    return pixels


# In order of preference, since pictures may have lost detail.
_FORMS = (
    _Form("binary batches", r"(data|test)_batch(_\d)?\.bin", _read_binary),
    _Form("Python batches", r"(data|test)_batch(_\d)?", _read_pickle),
    _Form("Parquet files", r"(train|test)[^/]*\.parquet", _read_table),
    _Form("pictures", r"(train|test)/[^/]+/[^/]+\.(png|jpe?g)", _read_picture),
)
