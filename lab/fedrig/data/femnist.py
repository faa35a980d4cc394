"""Prepares FEMNIST (NIST's Special Database 19, as LEAF arranges it) from Parquet or from LEAF's JSON."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedrig.data.download import Checksum, addresses_of, download, tell
from fedrig.data.leaf import find_leaf, read_leaf
from fedrig.data.owners import write_owners
from fedrig.data.sources import nothing_in, with_suffix
from fedrig.data.tables import hugging_face, label_of, pixels_of, read_tables
from fedrig_core.tasks.femnist import CHARACTERS, FEMNIST, SIDE

HOMES: Sequence[str] = [hugging_face("flwrlabs/femnist", "df739a2b09df2b5cc1ec93107659b9a9a8566487", "data")]
FILE = "train-00000-of-00001.parquet"
CHECKSUM = Checksum("sha256", "cdb389c8d41d5facab79a4a8d452724c30d9c629a1c1e0b1e9ae9de2c633522b")
_EXPECTED = f"{FILE} of Hugging Face's flwrlabs/femnist, or the folder that holds LEAF's train and test"


def fetch_femnist(downloads: Path) -> list[Path]:
    tell("FEMNIST is a download of 201 MB.")
    by_hand = f"Try again, or run: fedrig data prepare femnist --from PATH. PATH is {_EXPECTED}."
    return [download(addresses_of("femnist", FILE, HOMES), downloads / FILE, CHECKSUM, by_hand)]


def convert_femnist(draft: Path, source: Path, files: Sequence[Path]) -> list[str]:
    if tables := with_suffix(files, ".parquet"):
        rows = read_tables(tables, ("writer_id", "image", "character"), _from_row)
    elif leaf := find_leaf(files):
        rows = read_leaf(leaf, _from_leaf)
    else:
        raise nothing_in(source, _EXPECTED)
    return write_owners(draft, source, rows, FEMNIST.census)


def _from_row(image: Any, character: Any) -> tuple[NDArray[np.uint8], int]:
    return pixels_of(image, "L", SIDE), label_of(character, len(CHARACTERS))


def _from_leaf(x: Any, y: Any) -> tuple[NDArray[np.uint8], int]:
    expected = f"each x should be {SIDE * SIDE} numbers from 0 to 1"
    try:
        values = np.array(x, dtype=np.float64).reshape(SIDE, SIDE)
    except (ValueError, TypeError) as error:
        raise ValueError(expected) from error
    if not ((values >= 0) & (values <= 1)).all():
        raise ValueError(expected)
    return (values * 255).round().astype(np.uint8), label_of(y, len(CHARACTERS))
