"""Compares a study's arms with their baseline seed by seed, and says whether any arm wins."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from scipy.special import stdtr

from fedrig.studies.report.cells import Cell
from fedrig.studies.report.estimates import Estimate, estimate, t_quantile
from fedrig.studies.report.runs import OWN_METRIC
from fedrig.studies.report.sections import Section
from fedrig.studies.tuning_warnings import some_of

ALPHA = 0.05
UNEQUAL_TIME = 0.05  # as a share of the longest arm's device time
_ROUNDING = 1e-12  # as a share of the largest score


@dataclass(frozen=True)
class Difference:
    """Holds the mean of an arm's score minus its baseline's, over the seeds that both have."""

    cell: Cell
    baseline: Cell
    measure: str
    found: Estimate | None
    p_value: float | None  # None without two pairs, or if a seed is left out, which could flatter either
    adjusted_p_value: float | None = None

    @property
    def verdict(self) -> str:
        if self.found is None or self.adjusted_p_value is None:
            return "not tested"
        if self.adjusted_p_value >= ALPHA:
            return "no clear difference"
        if self.measure.startswith(OWN_METRIC):  # only the user knows which way is better
            return "higher" if self.found.mean > 0 else "lower"
        return "better" if self.found.mean * sign_of_gain(self.measure) > 0 else "worse"


def compared_measures(section: Section) -> list[str]:
    """Returns the scores by which an arm can be better or worse."""
    return [name for name in section.score_measures if name in section.measures]


def arms_by_scenario(section: Section) -> dict[str, list[Cell]]:
    """Returns each scenario's cells, with its baseline first. Cells that share their runs count once."""
    found: dict[str, dict[tuple[str, ...], Cell]] = {scenario: {} for scenario in section.scenarios}
    for cell in section.design:
        found[cell.scenario].setdefault(tuple(run.trial.run_id for run in cell.runs), cell)
    return {scenario: list(cells.values()) for scenario, cells in found.items() if len(cells) > 1}


def baseline_name(section: Section) -> str:
    """Says what the arms are compared with, for a section that has more than one."""
    first = next(iter(arms_by_scenario(section).values()))[0]
    if not first.levels:
        return "the experiment with no factor changed"
    return section.arm_name(first) + " (the first combination drawn)" * (section.plan.design == "random")


def differences(section: Section, measure: str) -> list[Difference]:
    """Returns every arm's difference, with p-values that Holm's method has adjusted for their number."""
    found = [
        paired(cell, baseline, measure)
        for baseline, *others in arms_by_scenario(section).values()
        for cell in others
    ]
    tested = sorted((each.p_value, at) for at, each in enumerate(found) if each.p_value is not None)
    adjusted = 0.0
    for rank, (p_value, at) in enumerate(tested):
        adjusted = min(1.0, max(adjusted, (len(found) - rank) * p_value))
        found[at] = replace(found[at], adjusted_p_value=adjusted)
    return found


def paired(cell: Cell, baseline: Cell, measure: str) -> Difference:
    ours, theirs = scores_by_seed(cell, measure), scores_by_seed(baseline, measure)
    found = estimate(ours[seed] - theirs[seed] for seed in ours if seed in theirs)
    if found is None or found.margin is None or found.count < len(cell.runs):
        return Difference(cell, baseline, measure, found, None)
    standard_error = found.margin / t_quantile(found.count - 1)
    rounding = _ROUNDING * max(map(abs, (*ours.values(), *theirs.values())))
    if standard_error > rounding:
        p_value = float(2 * stdtr(found.count - 1, -abs(found.mean) / standard_error))
    else:  # accuracies move in steps, so differences can be equal by chance. Only their signs tell then.
        p_value = 2.0 ** (1 - found.count) if abs(found.mean) > rounding else 1.0
    return Difference(cell, baseline, measure, found, p_value)


def conclusions(section: Section) -> Iterator[str]:
    """Yields a plain statement for each scenario, about the section's headline score."""
    if not compared_measures(section):
        return
    found = differences(section, section.headline)
    for scenario, cells in arms_by_scenario(section).items():
        own = [each for each in found if each.cell.scenario == scenario]
        text = f"Under {scenario}, {_winner(section, cells)}"
        if any(each.adjusted_p_value is not None for each in own):
            baseline = "the baseline" + f" ({section.arm_name(cells[0])})" * section.is_crossed
            better = [section.arm_name(each.cell) for each in own if each.verdict == "better"]
            if better:
                text += f" These arms are clearly better than {baseline}: {some_of(better)}."
            else:
                text += f" No arm is clearly better than {baseline}."
        yield text


def _winner(section: Section, cells: Sequence[Cell]) -> str:
    measure = section.headline
    if any(cell.caveats["missing"] or cell.caveats["failed"] for cell in cells):
        return "there is no winner yet, since some runs are missing or have failed."
    if len(cells[0].runs) < 2:
        return "there is no winner, since one seed cannot tell a difference from chance."
    means = [
        (found.mean, cell) for cell in cells if not cell.caveats["diverged"] and (found := cell.mean(measure))
    ]
    if len(means) < 2:
        return "there is no winner, since fewer than two arms ran on every seed without diverging."
    leader = max(means, key=lambda pair: pair[0] * sign_of_gain(measure))[1]
    rivals = [paired(leader, cell, measure) for _, cell in means if cell is not leader]
    # Any arm might have led by chance, so the level is shared out among them.
    close = [each for each in rivals if each.p_value is None or each.p_value * len(rivals) >= ALPHA]
    diverged = [section.arm_name(cell) for cell in cells if cell.caveats["diverged"]]
    aside = f" Left out for diverging: {some_of(diverged)}." * bool(diverged)
    name = section.arm_name(leader)
    if close:
        names = some_of([section.arm_name(each.baseline) for each in close])
        doubt = f"{names} could be chance" if len(close) == 1 else f"these arms could be chance: {names}"
        if len(close) == len(rivals) > 2:
            doubt = "each of the other arms could be chance"
        return f"there is no winner. {name} has the best mean {measure}, but its lead over {doubt}.{aside}"
    return f"the winner is {name}: its {measure} is clearly better than every other arm's.{aside}"


def device_time_warnings(section: Section) -> Iterator[str]:
    """Yields a warning for each scenario whose arms' scores come from unequal amounts of device time."""
    has_scores = compared_measures(section) or section.own_metrics
    for scenario, cells in arms_by_scenario(section).items() if has_scores else ():
        times = [(found.mean, cell) for cell in cells if (found := cell.mean("device_time_s"))]
        times.sort(key=lambda pair: pair[0])
        if times and times[0][0] < (1 - UNEQUAL_TIME) * times[-1][0]:
            (least_s, shortest), (most_s, longest) = times[0], times[-1]
            yield (
                f"On {section.name} under {scenario}, the arms differ in device time: "
                f"{section.arm_name(longest)} had {most_s:,.1f} s, and {section.arm_name(shortest)} had "
                f"{least_s:,.1f} s. To compare at equal cost, give all one max_device_time_s that spans many "
                "rounds, and enough rounds to reach it."
            )


def scores_by_seed(cell: Cell, measure: str) -> dict[int, float]:
    return {run.trial.seed: run.scores[measure] for run in cell.counted if measure in run.scores}


def sign_of_gain(measure: str) -> int:
    return -1 if measure == "loss" else 1
