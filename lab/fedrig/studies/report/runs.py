"""Scores each trial of a study, and divides its scores by those of its baseline."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

from fedrig.studies.records import Evaluation, Result, Trial
from fedrig.studies.report.estimates import mean_of
from fedrig_core.record.events import SCORES

State = Literal["finished", "diverged", "failed", "missing"]
TOTALS = ("device_time_s", "rounds_succeeded", "uploaded_bytes")
NORMALISED = (*SCORES, *TOTALS)
COUNTED = ("online", "accepted", "failed", "discarded")
MEASURES = (*NORMALISED, *(f"{kind}_per_round" for kind in COUNTED))
OWN_METRIC = "metrics."  # begins the measure of one of the workload's own metrics, as in a run's tables


@dataclass(frozen=True)
class Run:
    """Holds one trial with its result, its scores, and their ratios to the baseline's."""

    trial: Trial
    result: Result | None
    scores: dict[str, float]  # by measure; one that the run lacks is absent
    ratios: dict[str, float]
    is_baseline: bool = False  # or shares the baseline's run

    @property
    def state(self) -> State:
        if self.result is None:
            return "missing"
        if self.result.status == "failed":
            return "failed"
        return "diverged" if self.result.summary["diverged"] else "finished"

    @property
    def has_ended_well(self) -> bool:
        """Says whether the run finished without diverging. Only such runs count in means."""
        return self.state == "finished"

    @property
    def is_untrained(self) -> bool:
        return self.scores.get("rounds_succeeded") == 0

    @property
    def is_untrustworthy(self) -> bool:
        return bool(self.result and self.result.summary.get("fidelity", {}).get("trustworthy") is False)

    @property
    def lacks_own_metrics(self) -> bool:
        """Says whether the workload has metrics that an older release did not keep for the rounds scored."""
        if self.result is None or not self.result.summary.get("metrics"):
            return False
        is_older = not any(each.metrics for each in self.result.evaluations)
        return is_older and not any(name.startswith(OWN_METRIC) for name in self.scores)

    @property
    def privacy(self) -> dict[str, Any]:
        """Gives the summary's figures of differential privacy, which are empty for a run without it."""
        return (self.result.summary.get("privacy") if self.result else None) or {}

    @property
    def epsilon(self) -> float | None:
        if not self.privacy:
            return None
        return math.inf if self.privacy["epsilon"] is None else float(self.privacy["epsilon"])

    def against(self, baseline: "Run") -> "Run":
        bases = baseline.scores if self.has_ended_well and baseline.has_ended_well else {}
        shared = [name for name in NORMALISED if name in self.scores and bases.get(name, 0) > 0]
        ratios = {name: self.scores[name] / bases[name] for name in shared}
        return replace(self, ratios=ratios, is_baseline=self.trial.run_id == baseline.trial.run_id)

    def time_to_s(self, accuracy: float | None) -> float | None:
        """Returns the device time at which the run first had that accuracy. A diverged run never has it."""
        if accuracy is None or self.result is None or not self.has_ended_well:
            return None
        return next((e.time_s for e in self.result.evaluations if (e.accuracy or 0) >= accuracy), None)


def scored(trial: Trial, result: Result | None, last_rounds: int) -> Run:
    if result is None or result.status == "failed":
        return Run(trial, result, {}, {})
    last = last_evaluations(result, last_rounds)
    scores = {
        **{name: mean_of(getattr(each, name) for each in last) for name in SCORES},
        **{OWN_METRIC + name: value for name, value in _own_metrics(result, last).items()},
        **{name: result.summary[name] for name in TOTALS},
        **{f"{kind}_per_round": mean_of(getattr(result.counts, kind)) for kind in COUNTED},
    }
    return Run(trial, result, {name: value for name, value in scores.items() if value is not None}, {})


def _own_metrics(result: Result, last: list[Evaluation]) -> dict[str, float | None]:
    """Returns the mean of each metric that is finite in all these evaluations.

    An older result has only its summary's metrics, which are of one evaluation.
    """
    found = [result.summary.get("metrics", {})] if len(last) == 1 else [each.metrics for each in last]
    names = [name for name in set[str]().union(*found) if all(name in each for each in found)]
    return {name: mean_of(each[name] for each in found) for name in names}


def last_evaluations(result: Result, last_rounds: int) -> list[Evaluation]:
    rounds = result.summary["rounds_succeeded"] + result.summary["rounds_failed"]
    return [each for each in result.evaluations if each.round > rounds - last_rounds]
