"""Exports the Python API, which `docs/python.md` describes."""

from fedrig.api.results import Run, load_run
from fedrig.api.running import run

__all__ = ["Run", "load_run", "run"]
