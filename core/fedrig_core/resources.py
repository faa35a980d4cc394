"""Finds the files that ship with fedrig, in a wheel or in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
ROOT = _PACKAGE / "_data" if (_PACKAGE / "_data" / "deploy").is_dir() else _PACKAGE.parents[1]


def shipped(folder: str) -> dict[str, Path]:
    """Returns the TOML files of a folder such as `experiments` or `traces`, by name."""
    return {path.stem: path for path in sorted((ROOT / folder).glob("*.toml"))}
