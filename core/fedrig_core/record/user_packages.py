"""Finds the versions of the packages that a user's task, algorithm or Flower app uses."""

import importlib.metadata
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from fedrig_core.experiment.schema import Experiment
from fedrig_core.user_code.flower_app import read_app

_IMPORT = re.compile(r"^[ \t]*(?:from +(\w+)[\w.]* +import\b|import +([\w., ]+))", re.MULTILINE | re.ASCII)
_IN_THE_ENVIRONMENT = ("fedrig", "fedrig_core", "torch", "numpy", "flwr", "grpcio")


def describe_packages(experiment: Experiment, run_folder: Path) -> dict[str, str]:
    """Returns the versions of what the files in the run's folder import, and of an app's dependencies."""
    names = {name for path in run_folder.glob("inputs/**/*.py") for name in _imported_by(path)}
    if experiment.has_flower_app:
        names |= {each.name for each in read_app(Path(experiment.task)).dependencies}
    return versions_of(sorted(names.difference(sys.stdlib_module_names, _IN_THE_ENVIRONMENT)))


def versions_of(names: Iterable[str]) -> dict[str, str]:
    """Returns the version of each of these that is an installed package, or a loaded module that has one."""
    return {name: version for name in names if isinstance(version := _version_of(name), str)}


def _version_of(name: str) -> object:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:  # sklearn, for example, is installed as scikit-learn
        return getattr(sys.modules.get(name), "__version__", None)


def _imported_by(path: Path) -> Iterator[str]:
    text = path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""
    for source, listed in _IMPORT.findall(text):
        yield from re.findall(r"(?:^|,) *(\w+)", source or listed)
