"""Holds what the server and a worker must compute alike, so that a run's files travel only when needed."""

import hashlib
from pathlib import Path

from fedrig_core.data.prepared import MARKER_NAME
from fedrig_core.file_digest import sha256_of

# A piece of state has to fit the smallest bound that the server sets on a control message.
STATE_PIECE_BYTES = 16_000


def entries_of(folder: Path) -> dict[str, Path]:
    """Returns all that lies below `folder` by relative name, in order. A subfolder's name ends in a slash."""
    found = {}
    for path in sorted(folder.iterdir(), key=lambda each: each.name):
        if path.is_file():
            found[path.name] = path
        elif (
            path.is_dir()
            and path.name != "__pycache__"
            and not folder.resolve().is_relative_to(path.resolve())
        ):
            below = {"": path, **entries_of(path)}  # links are followed, unless they lead back up
            found |= {f"{path.name}/{name}": entry for name, entry in below.items()}
    return found


def folder_sha256(folder: Path) -> str:
    digest = hashlib.sha256()
    for name, path in entries_of(folder).items():
        digest.update(f"{name}\0{file_sha256(path)}\0".encode())
    return digest.hexdigest()


def file_sha256(path: Path) -> str:
    """Returns the digest of a file, or an empty string if `path` is none."""
    return sha256_of(path) if path.is_file() else ""


def preparation_time_ns(data_folder: Path) -> int | None:
    """Returns when the data was prepared, which tells copies on one machine apart without reading them."""
    try:
        return (data_folder / MARKER_NAME).stat().st_mtime_ns
    except OSError:
        return None
