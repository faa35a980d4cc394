"""Spells out the short names of scenarios and classes, for the reports of runs and of studies alike."""

from collections.abc import Collection, Mapping
from typing import Any

_SCENARIOS = {
    "U": "devices are alike and always online",
    "DH": "speeds and links differ",
    "BH": "devices come and go",
    "H": "speeds and links differ, and devices come and go",
}
_PHONES = {"le", "m", "he"}


def describe_scenario(name: str) -> str:
    return f"In scenario {name}, {_SCENARIOS[name]}."


def describe_population(settings: Mapping[str, Any], classes: Collection[str]) -> list[str]:
    """Returns the sentences that explain a run's `[population]` and the `classes` in it."""
    sentences = [describe_scenario(settings["scenario"])]
    # A profile of the user's may give these names to other devices.
    if _PHONES.intersection(classes) and not settings.get("profiles"):
        sentences.append("The classes le, m and he are low-end, moderate and high-end phones.")
    return sentences
