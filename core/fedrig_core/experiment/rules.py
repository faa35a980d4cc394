"""Defines the keys of an experiment's `[round]`. `docs/experiments.md` explains them."""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from fedrig_core.experiment.choices import Choice
from fedrig_core.experiment.ranges import Count, NonNegative, Positive, ProperShare, Share
from fedrig_core.userfiles import Table

LEAST_ADAPTED_MIN_SELECT = 2


class RoundRules(Table):
    """Holds `[round]`, which says how devices are selected and when a round closes."""

    window_s: NonNegative = 20.0
    select: Count | None = None
    min_select: Count = 1
    deadline_s: Positive | None = None
    deadline_schedule: dict[str, Positive] = Field(default={})
    update_fraction: Share = 0.8
    partial_work: Literal["drop", "accept", "wait"] = "drop"
    safety_margin: ProperShare = 0.1
    over_select: Annotated[float, Field(ge=1, le=1e6)] = 1.0
    fit_work: bool = False
    adapt_min_select: bool = False
    selection: Choice = "uniform"
    schedule: Literal["cohorts", "buffer"] | None = None
    late_updates: Literal["drop", "keep"] = "drop"

    @field_validator("deadline_schedule", mode="before")
    @classmethod
    def _is_by_round(cls, value: Any) -> Any:
        if not isinstance(value, dict) or not all(re.fullmatch("[1-9][0-9]{0,9}", key) for key in value):
            raise ValueError("it should give the deadline from each round on, such as { 10 = 45, 20 = 30 }")
        return {first: deadline_s for first, deadline_s in value.items() if deadline_s is not None}

    @property
    def waits(self) -> bool:
        return self.partial_work == "wait"

    @property
    def least_min_select(self) -> int:
        return min(self.min_select, LEAST_ADAPTED_MIN_SELECT) if self.adapt_min_select else self.min_select

    def deadline_s_in(self, round_number: int) -> float | None:
        if (own_s := self.deadline_schedule.get(str(round_number))) is not None:
            return own_s  # without a search, as a schedule may name every round
        begun = [first for first in self.deadline_schedule if int(first) <= round_number]
        return self.deadline_schedule[max(begun, key=int)] if begun else self.deadline_s
