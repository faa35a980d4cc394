"""Finds the rate trace that a link names."""

from functools import lru_cache
from pathlib import Path

from fedrig_core.errors import InputError
from fedrig_core.experiment.choices import names_a_file
from fedrig_core.links.files.csv_file import read_csv
from fedrig_core.links.files.formats import find_published, read_text
from fedrig_core.links.files.recording import AmbiguousError, ReadOptions
from fedrig_core.links.generator import Direction, generate
from fedrig_core.links.rates import RateTrace

__all__ = ["Direction", "load_rate_trace"]


def load_rate_trace(name: str, direction: Direction, seed: int) -> RateTrace:
    """Loads a shipped trace by its name, or a CSV file by its path. Only shipped traces use `seed`."""
    if not names_a_file(name):
        return _generated(name, direction, seed)
    return _parsed(Path(name), read_text(Path(name)), direction)


_generated = lru_cache(maxsize=16)(generate)


@lru_cache(maxsize=32)  # by the text too, since a file may be edited between two runs of one process
def _parsed(path: Path, text: str, direction: Direction) -> RateTrace:
    command = f'fedrig link import "{path}" --out trace.csv'
    if kind := find_published(path, text):
        raise InputError(f"{path} is {kind.value}. Import it first, and name the result: {command}")
    try:
        return read_csv(path, text, ReadOptions(direction)).checked(path).as_trace()
    except AmbiguousError as error:
        mend = f"Give it the header time_s,mbps if that is what it holds, or else import it: {command}"
        raise InputError(f"{error} {mend}") from error
