"""Finds the share of what heterogeneity costs the baseline that each arm wins back."""

from dataclasses import dataclass
from statistics import fmean

from fedrig.studies.report.cells import Cell
from fedrig.studies.report.differences import Difference, scores_by_seed, sign_of_gain
from fedrig.studies.report.estimates import Ratio, ratio_of_means
from fedrig.studies.report.runs import OWN_METRIC
from fedrig.studies.report.sections import Section


@dataclass(frozen=True)
class GapClosed:
    """Holds an arm's gain as a share of the gap between its baseline and that baseline under U."""

    share: Ratio
    like_for_like: Ratio | None  # less what the arm of the same name gains under U, if that has these seeds
    cells: list[Cell]  # all that the figures come from
    seeds: int


def gap_closed(section: Section, difference: Difference) -> GapClosed | None:
    """Returns None for an arm under U, or where the baseline is not known to be better under U."""
    arm, baseline, measure = difference.cell, difference.baseline, difference.measure
    control, reference = (section.arms_under_u.get(section.arm_name(cell)) for cell in (arm, baseline))
    if arm.scenario == "U" or reference is None or measure.startswith(OWN_METRIC):
        return None
    ours, base, ideal = (scores_by_seed(cell, measure) for cell in (arm, baseline, reference))
    seeds = [seed for seed in ours if seed in base and seed in ideal]
    gaps = [ideal[seed] - base[seed] for seed in seeds]
    if not seeds or fmean(gaps) * sign_of_gain(measure) <= 0:
        return None
    gains, like_for_like = [ours[seed] - base[seed] for seed in seeds], None
    if control and (twin := scores_by_seed(control, measure)).keys() >= set(seeds):
        net_gains = [gain - (twin[seed] - ideal[seed]) for gain, seed in zip(gains, seeds, strict=True)]
        like_for_like = ratio_of_means(net_gains, gaps)
    cells = [arm, baseline, reference, *([control] if control else [])]
    return GapClosed(ratio_of_means(gains, gaps), like_for_like, cells, len(seeds))
