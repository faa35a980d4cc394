"""Defines the errors that users see as one message, without a traceback."""

import difflib
from collections.abc import Collection, Iterable
from pathlib import Path


class FedrigError(Exception):
    """Says why fedrig cannot go on. It is the base class of the errors that fedrig explains in a message."""

    exit_status = 1


class UserCodeError(FedrigError):
    """A user's task or algorithm failed on a worker. As in the simulator, that ends the run."""


class InputError(FedrigError):
    """Says that something you gave is wrong. The message names the file, the place and a fix."""

    exit_status = 2


class ExperimentError(InputError):
    """Reports a fault in the experiment that shows only beside its data, profiles or trace.

    The message names the key. Whoever read the experiment adds the file.
    """


def newer_format(path: Path, version: object) -> InputError:
    """Returns the error for a stored file or folder that a later release has written."""
    return InputError(f"{path} has format {version}, which needs a newer fedrig.")


def nearest(word: str, known: Iterable[str], likeness: float = 0.6) -> str | None:
    """Returns the known word that `word` most resembles, in any case, if one does."""
    by_lower_case = {choice.lower(): choice for choice in known}
    matches = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=likeness)
    return by_lower_case[matches[0]] if matches else None


def suggest(word: str, known: Iterable[str]) -> str:
    """Returns a sentence that offers the nearest known word, or else lists them."""
    choices = list(known)
    if match := nearest(word, choices):
        return f"Did you mean '{match}'?"
    return f"Choose from: {', '.join(choices)}."


def check_known(key: str, name: str, known: Collection[str], where: str = "") -> None:
    """Refuses an experiment whose `key` has a name that is not `known`. `where` is like " for mnist"."""
    if name not in known:
        raise ExperimentError(f"{key} = '{name}' is unknown{where}. {suggest(name, known)}")


def first_few(names: Collection[str], most: int = 4) -> str:
    """Joins the first `most` names for a message, and says how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join([*names][:most]) + more
