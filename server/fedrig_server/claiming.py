"""Creates a new folder for a run."""

from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from fedrig_core.errors import InputError


def check_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(
            f"{folder} already exists, and a run never overwrites anything. Choose another --out, "
            "or add --resume to carry that run on."
        )


def claim_folder(out: Path | None, runs: Path, name: str) -> Path:
    """Returns `out`, which must be new or empty, or else a new folder under `runs`."""
    try:
        if out is not None:
            check_unused(out)
            out.mkdir(parents=True, exist_ok=True)
            return out
        runs.mkdir(parents=True, exist_ok=True)
        stem = f"{datetime.now():%Y%m%d-%H%M%S}-{name}"
        for number in count(1):
            folder = runs / (stem if number == 1 else f"{stem}-{number}")
            with suppress(FileExistsError):
                folder.mkdir()
                break
    except OSError as error:
        raise InputError(
            f"Cannot make a folder at {out or runs}: {error.strerror}. Choose another --out."
        ) from error
    return folder
