"""Finds and opens the files that `--from` names."""

import gzip
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from rich.progress import Progress

from fedrig.terminal import plain_console, printable
from fedrig_core.errors import InputError

GZIP_MAGIC = b"\x1f\x8b"


def files_in(source: Path) -> list[Path]:
    """Returns `source` if it is a file, or else the files below it, without the hidden ones."""
    if os.path.isfile(source):  # noqa: PTH113 (Path.is_file raises if a folder is closed to us)
        return [source]

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}. Check the path after --from.")

    found: list[Path] = []
    seen: set[Path] = set()  # large folders are often links, and links can loop
    for folder, folders, names in os.walk(source, onerror=refuse, followlinks=True):
        if (real := Path(folder).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += (Path(folder, name) for name in names if not name.startswith("."))
    return sorted(found, key=str)


def with_suffix(files: Iterable[Path], *suffixes: str) -> list[Path]:
    """Returns the files with such a suffix, gzipped or not. Of a file and its gzipped copy it keeps one."""
    by_name = {str(path).lower().removesuffix(".gz"): path for path in files}
    return [path for name, path in by_name.items() if name.endswith(suffixes)]


def in_one_folder(files: Sequence[Path]) -> Sequence[Path]:
    """Refuses files that lie in several folders, since they may be several copies or data sets."""
    folders = sorted({str(path.parent) for path in files})
    if len(folders) > 1:
        raise InputError(
            f"Both {folders[0]} and {folders[1]} hold such data. Let --from name a folder that has one copy."
        )
    return files


def nothing_in(source: Path, expected: str) -> InputError:
    return InputError(f"--from {source}: found no data there. Name {expected}, unpacked if in an archive.")


@contextmanager
def opened(path: Path, kind: str, *faults: type[Exception], unpacks: bool = True) -> Iterator[IO[bytes]]:
    """Opens a file with a progress bar, and unpacks it if gzipped. Errors in the block are blamed on it."""
    console = plain_console(stderr=True)
    blamed: tuple[type[Exception], ...] = (OSError, EOFError, ValueError, zlib.error, *faults)
    try:
        with (
            Progress(console=console, transient=True, disable=not console.is_terminal) as progress,
            progress.open(path, "rb", description="Reading") as file,
        ):
            is_packed = file.read(len(GZIP_MAGIC)) == GZIP_MAGIC  # browsers may unpack, and keep the name
            file.seek(0)
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if is_packed and unpacks else file
    except blamed as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0].rstrip(". ")
        raise InputError(
            printable(f"Cannot read {path} as {kind}: {reason[:200]}. Fetch it again.")
        ) from error
