"""Prepares CelebA (Liu, Luo, Wang and Tang, 2015) from Parquet, LEAF's JSON or its authors' own files."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich.progress import track

from fedrig.data.download import addresses_of, download, tell
from fedrig.data.leaf import find_leaf, read_leaf
from fedrig.data.owners import Rows, write_owners
from fedrig.data.sources import in_one_folder, nothing_in, with_suffix
from fedrig.data.tables import hugging_face, label_of, pixels_of, read_tables
from fedrig.terminal import plain_console, printable
from fedrig_core.errors import InputError
from fedrig_core.tasks.celeba import CELEBA, SIDE
from fedrig_core.userfiles import read_text

HOMES: Sequence[str] = [
    hugging_face("flwrlabs/celeba", "2d738f56e0e7f925ea36ae7c808ea925264aacec", "img_align+identity+attr")
]
SHARDS = [
    f"{split}-{number:05}-of-{count:05}.parquet"
    for split, count in (("train", 19), ("valid", 3), ("test", 3))
    for number in range(count)
]
DISK_BYTES = 21_000_000_000  # the download, and the pixels twice over while they are sorted
MIN_IMAGES = 5
TERMS = "CelebA is a download of 11.7 GB, and its licence allows non-commercial research only."
BY_HAND = (
    "fetch identity_CelebA.txt, list_attr_celeba.txt and img_align_celeba.zip from "
    "http://mmlab.ie.cuhk.edu.hk/projects/CelebA.html into one folder, unpack the zip there, and run "
    "`fedrig data prepare celeba --from FOLDER`."
)
_IDENTITIES, _ATTRIBUTES, _LABEL = "identity_celeba.txt", "list_attr_celeba.txt", "Smiling"
_MAX_LIST_BYTES = 100_000_000
_EXPECTED = (
    "the folder with the Parquet files of Hugging Face's flwrlabs/celeba, or one that holds "
    "img_align_celeba and either identity_CelebA.txt and list_attr_celeba.txt, or LEAF's train and test"
)


def fetch_celeba(downloads: Path) -> list[Path]:
    tell(TERMS)
    needed = DISK_BYTES - sum(path.stat().st_size for path in downloads.glob("*.parquet*"))
    if (free := shutil.disk_usage(next(filter(Path.exists, downloads.parents))).free) < needed:
        raise InputError(
            f"Preparing CelebA needs {needed / 1e9:.1f} GB, and {downloads} has {free / 1e9:.1f} GB free. "
            "Set FEDRIG_DATA to another folder."
        )
    by_hand = f"Try again, or {BY_HAND}"
    return [download(addresses_of("celeba", name, HOMES), downloads / name, None, by_hand) for name in SHARDS]


def convert_celeba(draft: Path, source: Path, files: Sequence[Path]) -> list[str]:
    pictures = with_suffix(files, ".jpg", ".png")
    identities, attributes = (with_suffix(files, name) for name in (_IDENTITIES, _ATTRIBUTES))
    if tables := with_suffix(files, ".parquet"):
        rows = read_tables(tables, ("celeb_id", "image", _LABEL), _from_row)
    elif pictures and (leaf := find_leaf(files)) and ("train" in leaf or not identities):
        rows = read_leaf(leaf, partial(_from_name, _by_name(pictures)))
    elif pictures and identities and attributes:
        rows = _read_lists(identities[0], attributes[0], _by_name(pictures))
    else:
        raise nothing_in(source, _EXPECTED)
    return write_owners(draft, source, rows, CELEBA.census, MIN_IMAGES)


def _by_name(pictures: Sequence[Path]) -> dict[str, Path]:
    """Indexes pictures by name. It prefers the aligned ones, whose names the uncropped ones share."""
    aligned = [path for path in pictures if path.parent.name.lower() == "img_align_celeba"]
    return {path.name: path for path in in_one_folder(aligned or pictures)}


def _from_row(image: Any, smiling: Any) -> tuple[NDArray[np.uint8], int]:
    return pixels_of(image, "RGB", SIDE), label_of(smiling, 2)


def _from_name(pictures: Mapping[str, Path], name: Any, smiling: Any) -> tuple[NDArray[np.uint8], int]:
    if not isinstance(name, str) or name not in pictures:
        raise ValueError(f"the picture {name!r:.40} is not in img_align_celeba")
    return _from_row(pictures[name], smiling)


def _read_lists(identities: Path, attributes: Path, pictures: Mapping[str, Path]) -> Iterator[Rows]:
    smiles, console = _smiles(attributes), plain_console(stderr=True)
    lines = list(_lines(identities))
    for number, words in track(lines, "Reading", console=console, disable=not console.is_terminal):
        try:
            if len(words) != 2:
                raise ValueError("a line should hold a picture's name and a celebrity's number")
            if words[0] not in smiles:
                raise ValueError(f"the picture {words[0]!r:.40} is not in {attributes}")
            yield Rows.of(words[1], [_from_name(pictures, words[0], smiles[words[0]])])
        except ValueError as error:
            raise InputError(printable(f"{identities}, line {number}: {error}. Fetch it again.")) from error


def _smiles(path: Path) -> dict[str, bool]:
    lines = _lines(path)
    header = next((words for _, words in lines if _LABEL in words), None)
    if header is None:
        raise InputError(f"{path} names no attribute {_LABEL}. Fetch it again.")
    smiles, column = {}, header.index(_LABEL) + 1  # the pictures' column has no heading
    for number, words in lines:
        if len(words) != len(header) + 1 or words[column] not in ("1", "-1"):
            raise InputError(
                f"{path}, line {number}: a line should hold a picture's name, then 1 or -1 for each of the "
                f"{len(header)} attributes. Fetch it again."
            )
        smiles[words[0]] = words[column] == "1"
    return smiles


def _lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(read_text(path, _MAX_LIST_BYTES).splitlines(), 1):
        if words := line.split():
            yield number, words
