"""Gives each measure its name, unit and precision in a study's report."""

import math

from fedrig.studies.report.runs import OWN_METRIC
from fedrig.studies.report.sections import Section

NAMES = {
    "accuracy": "Accuracy",
    "weighted_accuracy": "Weighted accuracy",
    "jain": "Jain's index",
    "loss": "Loss",
    "device_time_s": "Device time",
    "time_to_target_s": "Time to target",
    "rounds_succeeded": "Rounds succeeded",
    "uploaded_bytes": "Uploaded",
}


def titled(section: Section, measure: str, normalised: bool = False) -> tuple[str, float]:
    """Returns a title with its unit, and the factor that turns a stored value into that unit."""
    if measure.startswith(OWN_METRIC):
        return measure.removeprefix(OWN_METRIC), 1
    name = NAMES[measure]
    if normalised:
        return f"{name} ÷ baseline (U)", 1
    if measure.endswith("accuracy"):
        return f"{name} (%)", 100
    if measure.endswith("_s"):
        unit, unit_s = section.time_unit
        return f"{name} ({unit})", 1 / unit_s
    return (f"{name} (MB)", 1e-6) if measure.endswith("_bytes") else (name, 1)


def possible_range(measure: str) -> tuple[float, float]:
    """Returns the least and the most that a score can be. A user's loss can be anything."""
    return (0, 1) if measure in ("accuracy", "weighted_accuracy", "jain") else (-math.inf, math.inf)


def number_format(value: float, digits: int = 3) -> str:
    """Returns the format that shows `value` with at least that many significant digits."""
    if not value:
        return ".0f"
    if not 1e-6 <= abs(value) < 1e9:
        return f".{digits - 1}e"
    return f",.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f"


def mean_format(measure: str, mean: float, normalised: bool = False) -> str | None:
    """Returns the format of a score's mean and its margin, or None if the measure is no score."""
    if measure.startswith(OWN_METRIC):
        return number_format(mean, 4)
    if normalised or measure in ("jain", "loss"):
        is_unusual = abs(mean) >= 1e9 or (measure == "loss" and 0 < abs(mean) < 0.1)
        return number_format(mean) if is_unusual else ",.3f"
    return ",.1f" if measure.endswith("accuracy") or measure == "rounds_succeeded" else None
