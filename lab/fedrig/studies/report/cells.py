"""Averages a study's runs over their seeds."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fedrig.studies.records import Evaluation, Result
from fedrig.studies.report.estimates import Estimate, estimate, mean_of
from fedrig.studies.report.runs import COUNTED, Run
from fedrig_core.record.events import SCORES

MARKS = {"diverged": "*", "no_round_succeeded": "†", "untrustworthy": "‡", "failed": "!", "missing": "?"}
CAVEAT_NAMES = {
    "diverged": "Diverged",
    "no_round_succeeded": "No round succeeded",
    "untrustworthy": "Not trustworthy",
    "failed": "Failed",
    "missing": "Missing",
}


@dataclass(frozen=True)
class CurvePoint:
    """Holds the mean scores of a cell's runs after one round."""

    round: int
    time_s: float  # the mean over seeds
    scores: dict[str, Estimate | None]


@dataclass(frozen=True)
class LabelShare:
    """Holds a label's share of the samples that were trained on, and of those that devices hold."""

    accepted: Estimate | None  # of the samples behind accepted updates
    population: Estimate | None
    ratio: Estimate | None  # of those two, seed by seed


@dataclass(frozen=True)
class Cell:
    """Groups the runs that differ only in their seed, and estimates their means."""

    scenario: str
    levels: dict[str, str]
    runs: list[Run]

    @property
    def is_baseline(self) -> bool:
        return self.scenario == "U" and not self.levels

    @cached_property
    def counted(self) -> list[Run]:
        return [run for run in self.runs if run.has_ended_well]

    @cached_property
    def caveats(self) -> dict[str, int]:
        return count_caveats(self.runs)

    @property
    def marks(self) -> str:
        return "".join(MARKS[caveat] for caveat, count in self.caveats.items() if count)

    @property
    def epsilon(self) -> float | None:
        """Gives the largest epsilon of any seed, since a mean of guarantees guarantees nothing."""
        return max((run.epsilon for run in self.runs if run.epsilon is not None), default=None)

    @property
    def delta(self) -> float | None:
        return next((run.privacy["delta"] for run in self.runs if run.privacy), None)

    def count_remark(self, found: Estimate) -> str:
        """Returns " (n = 2)" if a mean leaves out some counted seeds, as where one's baseline diverged."""
        return f" (n = {found.count})" * (found.count < len(self.counted))

    def mean(self, measure: str, normalised: bool = False) -> Estimate | None:
        found = estimate((run.ratios if normalised else run.scores).get(measure) for run in self.counted)
        if found and normalised and all(run.is_baseline for run in self.runs):
            return replace(found, margin=None)  # 1 by definition, and no measurement
        return found

    @property
    def tries(self) -> int:
        """Counts the seeds that ran to their end, and so could have reached a target."""
        return len(self.counted) + self.caveats["diverged"]

    def time_of_those_reaching(self, accuracy: float | None) -> Estimate | None:
        return estimate(run.time_to_s(accuracy) for run in self.runs)

    def time_to(self, accuracy: float | None) -> Estimate | None:
        """Estimates the time to an accuracy, if every seed got there. A mean of only some would flatter."""
        found = self.time_of_those_reaching(accuracy)
        return found if found and found.count == self.tries else None

    def curve(self) -> list[CurvePoint]:
        """Returns the rounds at which every seed was evaluated, and the mean of the seeds' last rounds.

        Under a budget of device time, seeds end at different rounds, and a mean of only some would mislead.
        """
        by_round: defaultdict[int, list[Evaluation]] = defaultdict(list)
        for result in self._results:
            for evaluation in result.evaluations:
                by_round[evaluation.round].append(evaluation)
        last = [result.evaluations[-1] for result in self._results if result.evaluations]
        shared = {number: seeds for number, seeds in by_round.items() if len(seeds) == len(last)}
        if last:
            shared[round(sum(each.round for each in last) / len(last))] = last
        return [
            CurvePoint(
                number,
                mean_of(each.time_s for each in seeds) or 0.0,
                {name: estimate(getattr(each, name) for each in seeds) for name in SCORES},
            )
            for number, seeds in sorted(shared.items())
        ]

    def counts(self) -> dict[str, NDArray[np.float64]]:
        """Returns each round's mean count of devices, by kind. It is empty if no run counts."""
        if not (seeds := [result.counts for result in self._results]):
            return {}
        rounds = min(len(each.online) for each in seeds)
        return {kind: np.mean([getattr(each, kind)[:rounds] for each in seeds], axis=0) for kind in COUNTED}

    def labels(self) -> dict[str, LabelShare]:
        seeds = [(_shares(each.accepted_labels), _shares(each.population_labels)) for each in self._results]
        return {
            label: LabelShare(
                estimate(used.get(label) for used, _ in seeds),
                estimate(held.get(label) for _, held in seeds),
                estimate(used[label] / held[label] for used, held in seeds if used and held.get(label)),
            )
            for label in dict.fromkeys(label for _, held in seeds for label in held)
        }

    @property
    def _results(self) -> list[Result]:
        return [run.result for run in self.counted if run.result]


def count_caveats(runs: Collection[Run]) -> dict[str, int]:
    """Counts the runs that have each caveat in `MARKS`."""
    states, counted = [run.state for run in runs], [run for run in runs if run.has_ended_well]
    return {
        "diverged": states.count("diverged"),
        "no_round_succeeded": sum(run.is_untrained for run in counted),
        "untrustworthy": sum(run.is_untrustworthy for run in counted),
        "failed": states.count("failed"),
        "missing": states.count("missing"),
    }


def _shares(samples: dict[str, float]) -> dict[str, float]:
    total = sum(samples.values())
    return {label: count / total for label, count in samples.items()} if total else {}
