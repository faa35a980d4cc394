"""Turns the options of `fedrig trace generate` into a recipe for the trace generator."""

import math
import re
from typing import Any

from fedrig_core import userfiles
from fedrig_core.errors import InputError
from fedrig_core.traces.catalog import trace_path
from fedrig_core.traces.recipe import DAY_S, Recipe, read_recipe

_DEFAULTS = {
    "format": 1,
    "traces": 1000,
    "period_s": 7 * DAY_S,
    "online_share": 0.3,
    "session_median_s": 1800,
}
_P90_OVER_MEDIAN = 4
_PEAK_HOURS = {"night": 4, "day": 14}


def make_recipe(base: str | None, changes: dict[str, Any], rhythm: str | None) -> Recipe:
    """Returns the `base` recipe with `changes` applied, in which None is an option that was not given."""
    values, p90_over_median = dict[str, Any](_DEFAULTS), float(_P90_OVER_MEDIAN)
    if base is not None:
        recipe = read_recipe(trace_path(base))
        values = recipe.model_dump()
        if changes["session_median_s"] is not None:
            p90_over_median = values.pop("session_p90_s") / recipe.session_median_s
    values |= {key: value for key, value in changes.items() if value is not None}
    values.setdefault("session_p90_s", values["session_median_s"] * p90_over_median)
    if rhythm is not None:
        values["hourly_rhythm"] = _hourly_rhythm(rhythm)
    return userfiles.validate(Recipe, values, lambda _key: "The recipe that these options make")


def _hourly_rhythm(rhythm: str) -> list[float] | None:
    word = rhythm.strip().lower()
    if word == "flat":
        return None
    if word in _PEAK_HOURS:  # the peak is twice the trough, as among FLASH's phones
        return [round(3 + math.cos((hour + 0.5 - _PEAK_HOURS[word]) * math.pi / 12), 3) for hour in range(24)]
    numbers = re.split(r"[,;\s]+", word.strip("[] "))
    if len(numbers) != 24 or not all(re.fullmatch(r"\d+\.?\d*|\.\d+", number) for number in numbers):
        raise InputError(
            f"--rhythm {rhythm}: write flat, night or day, or 24 numbers with commas between them, one for "
            "each hour from midnight."
        )
    return [float(number) for number in numbers]
