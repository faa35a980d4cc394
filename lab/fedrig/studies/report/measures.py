"""Gives each measure its name and unit in a study's report."""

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
    name = NAMES[measure]
    if normalised:
        return f"{name} ÷ baseline (U)", 1
    if measure.endswith("accuracy"):
        return f"{name} (%)", 100
    if measure.endswith("_s"):
        unit, unit_s = section.time_unit
        return f"{name} ({unit})", 1 / unit_s
    return (f"{name} (MB)", 1e-6) if measure.endswith("_bytes") else (name, 1)
