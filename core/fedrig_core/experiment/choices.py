"""Keys whose value is one of fedrig's own names, or else the path of a user's file."""

from operator import attrgetter
from typing import Annotated, Any

from pydantic import AfterValidator

# The words for each part of a run. Any of these keys may instead name a class, as "FILE.py:Name".
PART_WORDS = {
    "algorithm.staleness": ("constant", "polynomial"),
    "algorithm.combiner": ("mean", "median", "trimmed_mean", "krum"),
    "algorithm.server_optimizer": ("sgd", "momentum", "adagrad", "adam", "yogi"),
    "round.selection": ("uniform", "oort"),
}
PART_KEYS = ("algorithm.name", *PART_WORDS)


def value_of(experiment: object, key: str) -> Any:
    """Returns the value of a dotted key, such as `round.selection`."""
    return attrgetter(key)(experiment)


def names_a_file(name: str) -> bool:
    """Returns whether `name` is a path. A bare word is one of fedrig's own names."""
    return any(mark in name for mark in "./\\")


# fedrig's own names may be written in any letter case.
Choice = Annotated[str, AfterValidator(lambda name: name if names_a_file(name) else name.lower())]
