"""Prepares Shakespeare's plays by role, from Gutenberg's text, LEAF's JSON or Hugging Face's table."""

import io
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedrig.data.download import addresses_of, download, tell
from fedrig.data.leaf import find_leaf, read_leaf
from fedrig.data.owners import Rows, write_owners
from fedrig.data.plays import split_roles
from fedrig.data.sources import nothing_in, opened, with_suffix
from fedrig.data.tables import hugging_face, read_tables
from fedrig_core.errors import InputError
from fedrig_core.tasks.shakespeare import ALPHABET, SHAKESPEARE, TEXT_FILE, WINDOW

FILE = "1994-01-100.zip"
HOMES: Sequence[str] = [f"https://www.gutenberg.org/files/100/{folder}" for folder in ("old/old", "old")]
TABLE_FILE = "shakespeare.csv"
TABLE_HOMES: Sequence[str] = [
    hugging_face("flwrlabs/shakespeare", "2cfe3a5ba0d9b34634ade086803a479b2c2b8e11", "")
]
_MAX_TEXT_BYTES = 20_000_000
_TOLERANCE = 0.001  # of the paper's count of windows; copies of the 1994 edition differ a little
_EXPECTED = (
    f"Project Gutenberg's 1994 edition ({FILE}, or the 100.txt in it), {TABLE_FILE} of Hugging Face's "
    "flwrlabs/shakespeare, or the folder that holds LEAF's train and test"
)
_SYMBOLS = frozenset(ALPHABET)
_CODES = bytes.maketrans(ALPHABET.encode(), bytes(range(len(ALPHABET))))


def fetch_shakespeare(downloads: Path) -> list[Path]:
    """Downloads Project Gutenberg's text, or else Hugging Face's table, since the text has moved before."""
    try:
        return [_fetch_text(downloads)]
    except InputError as error:
        text_problem = str(error).strip()
    tell(f"{text_problem} Falling back to {TABLE_FILE} of flwrlabs/shakespeare, a download of about 500 MB.")
    tell("Its samples may differ a little from those of the text, and so may results.")
    by_hand = f"Try again, or run: fedrig data prepare shakespeare --from PATH. PATH is {_EXPECTED}."
    addresses = addresses_of("shakespeare", TABLE_FILE, TABLE_HOMES)
    return [download(addresses, downloads / TABLE_FILE, None, f"{text_problem} {by_hand}")]


def _fetch_text(downloads: Path) -> Path:
    """Downloads the text. No checksum is published, so its samples are counted against the paper's."""
    path = download(addresses_of("shakespeare", FILE, HOMES), downloads / FILE, None, by_hand="")
    try:
        _roles_in(path)
    except InputError as error:
        path.unlink()
        raise InputError(f"The download of {FILE} is not the text that was expected.") from error
    return path


def convert_shakespeare(draft: Path, source: Path, files: Sequence[Path]) -> list[str]:
    text = _Text()
    books = [path for path in with_suffix(files, ".txt", ".zip") if len(files) == 1 or "100" in path.name]
    if books:
        tell(f"Splitting {books[0]} by role, and each role's windows at random.")  # not as any JSON beside it
        rows = text.add_roles(_roles_in(books[0]))
    elif tables := with_suffix(files, ".csv") or with_suffix(files, ".parquet"):
        rows = read_tables(tables, ("character_id", "x", "y"), text.add_window)
    elif leaf := find_leaf(files):
        rows = read_leaf(leaf, text.add_window)
    else:
        raise nothing_in(source, _EXPECTED)
    names = write_owners(draft, source, rows, SHAKESPEARE.census)
    np.save(draft / TEXT_FILE, np.frombuffer(text.codes, np.uint8))
    return names


def _roles_in(path: Path) -> dict[str, str]:
    with opened(path, "Shakespeare's text", zipfile.BadZipFile, RuntimeError) as file:
        content = file.read(_MAX_TEXT_BYTES)
        if zipfile.is_zipfile(io.BytesIO(content)):
            archive = zipfile.ZipFile(io.BytesIO(content))
            members = sorted(archive.infolist(), key=lambda member: member.file_size)
            content = archive.open(members[-1]).read(_MAX_TEXT_BYTES) if members else b""
    roles = split_roles(content.decode("latin-1"))  # the plays are ASCII
    windows, census = sum(max(0, len(said) - WINDOW) for said in roles.values()), SHAKESPEARE.census
    if abs(windows / census.samples - 1) > _TOLERANCE or not all(map(_SYMBOLS.issuperset, roles.values())):
        raise InputError(
            f"{path} is not the whole 1994 edition: it splits into {windows:,} samples, where that has "
            f"{census.samples:,} in {len(ALPHABET)} symbols. Later editions are laid out otherwise. "
            f"Name {_EXPECTED}."
        )
    return roles


class _Text:
    """Collects the text of which samples are windows. Overlapping windows share their characters."""

    def __init__(self) -> None:
        self.codes = bytearray()

    def add_roles(self, roles: Mapping[str, str]) -> Iterator[Rows]:
        for role, said in roles.items():
            first, codes = len(self.codes), said.encode().translate(_CODES)
            self.codes += codes
            labels = np.frombuffer(codes, np.uint8)[WINDOW:].astype(np.int64)
            yield Rows(role, np.arange(first, first + len(labels), dtype=np.int32), labels)

    def add_window(self, x: Any, y: Any) -> tuple[np.int32, int]:
        if not isinstance(x, str) or not isinstance(y, str) or (len(x), len(y)) != (WINDOW, 1):
            raise ValueError(f"x should be {WINDOW} characters and y one, with their spaces")
        if not _SYMBOLS.issuperset(x + y):
            raise ValueError(f"{min(set(x + y) - _SYMBOLS)!r} is none of LEAF's {len(ALPHABET)} symbols")
        codes = (x + y).encode().translate(_CODES)
        shared = WINDOW
        while not self.codes.endswith(codes[:shared]):
            shared -= 1
        self.codes += codes[shared:]
        return np.int32(len(self.codes) - len(codes)), codes[-1]
