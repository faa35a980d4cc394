"""Reads the files that `--from` names, whether they are unpacked or lie in tar or zip archives."""

import lzma
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple, cast

from fedrig.data.download import tell
from fedrig.data.sources import opened
from fedrig_core.csvfiles.table import listed
from fedrig_core.errors import InputError
from fedrig_core.userfiles import read_bytes

Wanted = Callable[[Path], object]
_SUFFIXES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_ZIP_MAGIC = b"PK\x03\x04"
_MAX_MEMBER_BYTES = 1_000_000_000
_MAX_DEPTH = 2  # UCI and Kaggle wrap a data set's own archive in a zip
_FAULTS = tarfile.TarError, zipfile.BadZipFile, lzma.LZMAError, zlib.error, RuntimeError  # a zip's password


class Member(NamedTuple):
    """Holds one file. The path of a file in an archive has the archive as a folder."""

    path: Path
    content: bytes


def members(files: Sequence[Path], wanted: Wanted, scratch: Path) -> Iterator[Member]:
    """Yields the wanted files. Archives are read only if none is unpacked, since people keep both.

    Nothing is unpacked to disk but an archive within an archive, which goes to the folder `scratch`.
    """
    if unpacked := [path for path in files if wanted(path.absolute())]:
        if archives := [path.name for path in files if _is_archive(path)]:
            tell(f"Reading the unpacked files, and not {listed(archives, 3)}.")
        yield from (Member(path.absolute(), read_bytes(path, _MAX_MEMBER_BYTES)) for path in unpacked)
        return
    for path in files:
        if _is_archive(path) or (len(files) == 1 and _looks_like_archive(path)):
            with opened(path, "an archive", *_FAULTS, unpacks=False) as file:
                yield from _members_of(file, path, wanted, scratch, depth=1)


def _is_archive(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES)


def _looks_like_archive(path: Path) -> bool:
    """Recognises an archive that has lost its suffix, as in `cifar-10-python.tar (1).gz`."""
    with opened(path, "an archive", *_FAULTS, unpacks=False) as file:
        return tarfile.is_tarfile(file) or zipfile.is_zipfile(file)


def _members_of(
    file: IO[bytes], archive: Path, wanted: Wanted, scratch: Path, depth: int
) -> Iterator[Member]:
    for name, size_bytes, open_entry in _entries(file):
        inner = Path(name.replace("\\", "/").lstrip("/"))
        if any(part.startswith(".") for part in inner.parts):  # such as the ._ files that macOS adds
            continue
        path = archive / inner
        is_nested = depth < _MAX_DEPTH and _is_archive(path)
        if not is_nested and not wanted(path):
            continue
        if size_bytes > _MAX_MEMBER_BYTES:
            raise InputError(f"{path} is larger than the limit of {_MAX_MEMBER_BYTES:,} bytes.")
        with open_entry() as entry:
            if not is_nested:
                yield Member(path, entry.read())
                continue
            with tempfile.TemporaryFile(dir=scratch) as copy:  # a zip is read out of order
                shutil.copyfileobj(entry, copy)
                yield from _members_of(copy, path, wanted, scratch, depth + 1)


def _entries(file: IO[bytes]) -> Iterator[tuple[str, int, Callable[[], IO[bytes]]]]:
    """Yields each regular file's name and size, and a function that opens it."""
    file.seek(0)
    is_zip = file.read(len(_ZIP_MAGIC)) == _ZIP_MAGIC
    file.seek(0)
    if is_zip:
        with zipfile.ZipFile(file) as zipped:
            for info in zipped.infolist():
                if not info.is_dir():
                    yield info.filename, info.file_size, partial(zipped.open, info)
        return
    with tarfile.open(fileobj=file) as tar:
        for member in tar:
            if member.isfile():
                yield (
                    member.name,
                    member.size,
                    cast(Callable[[], IO[bytes]], partial(tar.extractfile, member)),
                )
        # Reading stops quietly at a cut or damaged header, so check what follows the last file.
        assert tar.fileobj is not None
        tar.fileobj.seek(tar.offset)
        if not (rest := tar.fileobj.read(_MAX_MEMBER_BYTES)) or any(rest):
            raise ValueError("it is cut short or damaged")
