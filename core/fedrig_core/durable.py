"""Writes files so that they survive a kill or a power cut."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def replace_file(path: Path, content: bytes) -> None:
    """Writes `content` to `path`, either whole or not at all."""
    with replacing(path) as draft:
        draft.write_bytes(content)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a file to write, which becomes `path` if the block succeeds, and is deleted otherwise."""
    draft = path.with_name(f".{path.name}.draft")
    try:
        yield draft
        flush(draft)
        draft.replace(path)
    except OSError as error:
        error.filename = str(path)  # and not the draft, or nothing
        raise
    finally:
        with suppress(OSError):
            draft.unlink()
    flush(path.parent)


def flush(path: Path) -> None:
    """Puts a file's content, or a folder's list of names, on the disk."""
    is_folder = path.is_dir()
    if is_folder and sys.platform == "win32":
        return  # it cannot open one
    descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)
    try:
        flush_descriptor(descriptor)
    finally:
        os.close(descriptor)


def flush_descriptor(descriptor: int) -> None:
    """Puts an open file's content on the disk. A Mac's fsync alone would leave it in the drive's cache."""
    if sys.platform != "win32":
        import fcntl

        if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
            with suppress(OSError):  # some file systems lack it, such as network shares
                fcntl.fcntl(descriptor, full_sync)
                return
    os.fsync(descriptor)
