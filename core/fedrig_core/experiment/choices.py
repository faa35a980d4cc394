"""Lists the keys whose value is either one of fedrig's own names or the path of a user's file."""

from collections.abc import Callable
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
_PROFILES = "population.profiles"  # a list, whose entries are always paths
FILE_KEYS = ("task", *PART_KEYS, "population.trace", _PROFILES)  # every key that can name a file


def value_of(experiment: object, key: str) -> Any:
    """Returns the value of a dotted key, such as `round.selection`."""
    return attrgetter(key)(experiment)


def names_a_file(name: str) -> bool:
    """Returns whether `name` is a path. A bare word is one of fedrig's own names."""
    return any(mark in name for mark in "./\\")


def replace_paths(values: dict[str, Any], replacement: Callable[[str, str], str]) -> None:
    """Replaces each path among an experiment's unchecked `values` by `replacement(key, path)`."""
    for key in FILE_KEYS:
        section, _, name = key.rpartition(".")
        table = values.get(section) if section else values
        if not isinstance(table, dict) or not (value := table.get(name)):
            continue
        if key == _PROFILES:
            listed = value if isinstance(value, list) else [value]
            table[name] = [replacement(key, each) if isinstance(each, str) else each for each in listed]
        elif isinstance(value, str) and names_a_file(value):
            table[name] = replacement(key, value)


# fedrig's own names may be written in any letter case.
Choice = Annotated[str, AfterValidator(lambda name: name if names_a_file(name) else name.lower())]
