"""Names the files that hold devices' state."""

from pathlib import Path

DRAFT_SUFFIX = ".draft"


def state_path(folder: Path, device: int) -> Path:
    return folder / f"{device}.state"


def draft_path(folder: Path, name: str) -> Path:
    return folder / f"{name}{DRAFT_SUFFIX}"
