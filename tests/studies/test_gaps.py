"""The share of the gap to U that each arm closes."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from fedrig.studies.report import comparison, figures, sections, write_report
from fedrig.studies.report.differences import differences
from fedrig.studies.report.estimates import Ratio, ratio_of_means
from fedrig.studies.report.gaps import gap_closed
from tests.studies.made_up import finished, plan_of, results_of, stored

LEVEL = [0.50, 0.60, 0.70]  # of the baseline under H: seeds differ far more than arms do
GAP = [0.09, 0.10, 0.11]
# Above that level: "repair" closes 0.6 of the gap, and "boost" 0.8, of which it gains 0.5 under U too.
ABOVE = {("H", None): 0, ("U", None): 1, ("H", "repair"): 0.6, ("H", "boost"): 0.8, ("U", "boost"): 1.5}


def study(gap=GAP, diverged=None, loss=False):
    """The arms under U have a factor of their own, as they must if only those under H have a budget."""
    plan = plan_of({"arm": ["repair", "boost"], "control": ["boost"]}, "one_at_a_time", "UH", range(3))
    trials = [each for each in plan.trials if {"U": "arm", "H": "control"}[each.scenario] not in each.levels]

    def outcome(trial):
        arm = trial.scenario, next(iter(trial.levels.values()), None)
        score = LEVEL[trial.seed] + ABOVE[arm] * gap[trial.seed]
        has_diverged = (*arm, trial.seed) == diverged
        return finished(losses=[1 - score]) if loss else finished(score, diverged=has_diverged)

    return replace(plan, trials=trials), outcome


def section_of(**options):
    plan, outcome = study(**options)
    return sections.of_study(plan, results_of(plan, outcome))[0]


def rows(measure="accuracy", **options):
    return comparison.gap_table(section_of(**options), measure).rows


def test_fiellers_ends_are_where_the_t_test_just_rejects():
    above, below = np.array([3.0, 5, 4, 8, 1]), np.array([7.0, 9, 5, 12, 8])
    found = ratio_of_means(above.tolist(), below.tolist())
    assert found.low < found.value == approx(21 / 41) and found.value < found.high
    for end in found.low, found.high:
        assert stats.ttest_1samp(above - end * below, 0).pvalue == approx(0.05)


def test_a_ratio_has_no_interval_unless_its_base_is_clearly_not_zero():
    assert stats.ttest_1samp([1, 2, 3], 0).pvalue > 0.05 > stats.ttest_1samp([2, 3, 4], 0).pvalue
    assert ratio_of_means([1, 1, 1], [1, 2, 3]) == ratio_of_means([1], [2]) == Ratio(0.5)
    assert ratio_of_means([1, 1, 1], [2, 3, 4]).low > 0


@pytest.mark.parametrize("measure", ["accuracy", "loss"])
def test_shares_are_paired_and_like_for_like_leaves_out_the_gain_under_u(measure):
    assert rows(measure, loss=measure == "loss") == [
        ["repair", "H", "3", "60", "60 to 60", "–", "–"],
        ["boost", "H", "3", "80", "80 to 80", "30", "30 to 30"],
    ]


def test_an_unclear_gap_and_a_reversed_one_give_no_share():
    assert rows(gap=[0.01, 0.02, 0.12])[1] == ["boost", "H", "3", *["–", "no clear gap"] * 2]
    assert rows(gap=[-each for each in GAP]) == rows(gap=[0, 0, 0]) == []


def test_a_lost_seed_is_marked():
    table = comparison.gap_table(section_of(diverged=("H", "repair", 0)), "accuracy")
    assert table.notes == ["* Diverged in at least one seed."]
    assert rows(diverged=("H", "repair", 0))[0][:4] == ["repair", "H", "2*", "60"]
    assert rows(diverged=("U", "boost", 0))[1] == ["boost", "H", "3*", "80", "80 to 80"]


@pytest.mark.parametrize(("scenarios", "share"), [("UH", 0.5), ("H", None)])
def test_a_grids_gap_is_that_of_its_first_combination(scenarios, share):
    """The baseline that is only added to normalise by has other settings, and would mislead."""
    plan = plan_of({"arm": ["first", "second"]}, "grid", scenarios)
    scores = {("U", None): 0.99, ("U", "first"): 0.8, ("U", "second"): 0.8}
    scores |= {("H", "first"): 0.4, ("H", "second"): 0.6}
    results = results_of(plan, lambda trial: finished(scores[trial.scenario, trial.levels.get("arm")]))
    (section,) = sections.of_study(plan, results)
    found = gap_closed(section, differences(section, "accuracy")[-1])
    assert (found and found.share.value) == approx(share)


def test_the_page_the_sheet_and_the_latex_have_the_shares(tmp_path, monkeypatch):
    monkeypatch.setattr(figures, "_save", lambda figure, png: png.write_bytes(b""))
    write_report(stored(tmp_path, *study()))
    assert "30 to 30" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "30 to 30" in (tmp_path / "exports" / "1-demo-accuracy_gap.tex").read_text(encoding="utf-8")
    assert (tmp_path / "exports" / "1-demo-jain_gap.tex").exists()
    with (tmp_path / "exports" / "differences.csv").open(encoding="utf-8-sig") as sheet:
        found = {(row["scenario"], row["level"], row["measure"]): row for row in csv.DictReader(sheet)}
    boost = found["H", "boost", "accuracy"]
    assert [float(boost[name]) for name in ("gap_closed", "like_for_like_low")] == approx([0.8, 0.3])
    assert (
        found["U", "boost", "accuracy"]["gap_closed"] == found["H", "repair", "jain"]["like_for_like"] == ""
    )
