"""Groups a study's runs into one section of the report for each experiment."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from fedrig.exports.style import time_unit
from fedrig.studies.records import SCENARIOS, Plan, Result, Tuning
from fedrig.studies.report.cells import Cell
from fedrig.studies.report.runs import OWN_METRIC, Run, scored
from fedrig.studies.settings import as_number

DEFAULT_TARGET_SHARE = 0.9  # of the baseline's mean accuracy


@dataclass(frozen=True)
class Section:
    """Holds the cells of one experiment, with its baseline, factors and target accuracy."""

    name: str
    plan: Plan
    cells: list[Cell]

    @cached_property
    def runs(self) -> list[Run]:
        return [run for cell in self.cells for run in cell.runs]

    @cached_property
    def baseline(self) -> Cell:
        return next(cell for cell in self.cells if cell.is_baseline)

    @property
    def factors(self) -> dict[str, list[str]]:
        return self.plan.factors[self.name]

    @property
    def tuning(self) -> list[Tuning]:
        return [arm for arm in self.plan.tuning if arm.experiment == self.name]

    @property
    def slug(self) -> str:
        """Gives the name as a file's name can hold it."""
        return re.sub(r"[^A-Za-z0-9]+", "-", self.name.removesuffix(".toml"))[-40:].strip("-")

    @property
    def is_crossed(self) -> bool:
        """Says whether each cell but the baseline has a level of every factor."""
        return self.plan.design != "one_at_a_time" and bool(self.factors)

    @cached_property
    def design(self) -> list[Cell]:
        """Lists the cells, without a baseline that was only added to normalise by."""
        return [cell for cell in self.cells if cell.levels or not self.is_crossed]

    @cached_property
    def arms_under_u(self) -> dict[str, Cell]:
        """Gives the design's cells under U by their names, which the same arms have in other scenarios."""
        return {self.arm_name(cell): cell for cell in self.design if cell.scenario == "U"}

    @cached_property
    def scenarios(self) -> list[str]:
        return sorted({cell.scenario for cell in self.design}, key=SCENARIOS.index)

    @cached_property
    def measures(self) -> set[str]:
        """Names the measures that at least one run has."""
        return {measure for run in self.runs for measure in run.scores}

    @cached_property
    def own_metrics(self) -> list[str]:
        """Names the measures that are the workload's own metrics. Whether higher is better is unknown."""
        return sorted(name for name in self.measures if name.startswith(OWN_METRIC))

    @property
    def headline(self) -> str:
        return next((name for name in ("accuracy", "loss") if name in self.measures), "device_time_s")

    @property
    def score_measures(self) -> tuple[str, ...]:
        """The measures of the model's quality that go with the headline. A study of times alone has none."""
        return {"accuracy": ("accuracy", "jain"), "loss": ("loss",)}.get(self.headline, ())

    @cached_property
    def target_accuracy(self) -> float | None:
        if "accuracy" not in self.measures:
            return None
        if self.plan.target_accuracy is not None:
            return self.plan.target_accuracy
        usual = self.baseline.mean("accuracy")
        return DEFAULT_TARGET_SHARE * usual.mean if usual and usual.mean > 0 else None

    @cached_property
    def time_unit(self) -> tuple[str, float]:
        """Gives the name of the unit that suits the median run's time, and the seconds in that unit."""
        times_s = sorted(run.scores["device_time_s"] for run in self.runs if run.scores)
        return time_unit(times_s[len(times_s) // 2] if times_s else 0)

    def levels(self, factor: str) -> list[str]:
        """Returns a factor's levels: numbers in rising order, and names in the order of the file."""
        labels = self.factors[factor]
        return sorted(labels, key=float) if self.is_numeric(factor) else labels

    def is_numeric(self, factor: str) -> bool:
        return all(as_number(label) is not None for label in self.factors[factor])

    def has_no_effect(self, factor: str) -> bool:
        """Returns whether all levels gave the same runs, all else equal. A random design cannot tell."""
        outcomes: defaultdict[object, list[object]] = defaultdict(list)
        for run in self.runs:
            trial = run.trial
            if factor in trial.levels or not (trial.levels or self.is_crossed):
                if run.result is None or not run.has_ended_well:
                    return False
                others = [level for level in trial.levels.items() if level[0] != factor]
                outcome = run.scores, run.result.summary.get("model_sha256")
                outcomes[trial.scenario, trial.seed, *others].append(outcome)
        pairs = [pair for each in outcomes.values() for pair in pairwise(each)]
        return self.plan.design != "random" and bool(pairs) and all(one == other for one, other in pairs)

    def name_of(self, cell: Cell) -> str:
        if self.is_crossed and cell.is_baseline:
            return "Baseline (U)"
        parts = [self.arm_name(cell)] if cell.levels else []
        shows_scenario = len(self.scenarios) > 1 or not parts
        return ", ".join([cell.scenario] * shows_scenario + parts)

    def arm_name(self, cell: Cell) -> str:
        """Names a cell within its scenario."""
        return self.name_of_levels(cell.levels)

    def name_of_levels(self, levels: Mapping[str, str]) -> str:
        names = []
        for factor, label in levels.items():
            scenarios = self._scenarios_of[factor]
            is_ambiguous = any(
                other != factor and label in labels and scenarios & self._scenarios_of[other]
                for other, labels in self.factors.items()
            )
            names.append(f"{factor} {label}" if is_ambiguous else self.level_name(factor, label))
        return ", ".join(names) or "Baseline"

    @cached_property
    def _scenarios_of(self) -> dict[str, set[str]]:
        """Gives the scenarios in which each factor moves. Only within one do arms need different names."""
        return {name: {cell.scenario for cell in self.cells if name in cell.levels} for name in self.factors}

    def level_name(self, factor: str, label: str) -> str:
        speaks_for_itself = label not in ("true", "false", "none") and as_number(label) is None
        return label if speaks_for_itself else f"{factor} {label}"


def of_study(plan: Plan, results: Mapping[str, Result]) -> list[Section]:
    runs = [scored(trial, results.get(trial.run_id), plan.last_rounds) for trial in plan.trials]
    baselines = {
        (run.trial.experiment, run.trial.seed): run
        for run in runs
        if run.trial.scenario == "U" and not run.trial.levels
    }
    cells: defaultdict[str, dict[object, Cell]] = defaultdict(dict)
    for run in runs:
        trial = run.trial
        place = trial.scenario, *trial.levels.items()
        cell = cells[trial.experiment].setdefault(place, Cell(trial.scenario, trial.levels, []))
        cell.runs.append(run.against(baselines[trial.experiment, trial.seed]))
    return [Section(name, plan, list(places.values())) for name, places in cells.items()]
