"""Paired differences, the winner, and the tables for a paper."""

import os
import shutil
import subprocess

import pytest
from matplotlib.figure import Figure
from scipy import stats

from fedrig.exports.latex import escaped
from fedrig.studies.report import comparison, sections
from fedrig.studies.report.arm_curves import arm_curves
from fedrig.studies.report.differences import conclusions, device_time_warnings, differences
from fedrig.studies.report.estimates import estimate
from fedrig.studies.report.histories import plot_with_bands
from tests.studies.made_up import finished, plan_of, results_of

BASE = [0.50, 0.60, 0.70, 0.80]  # seeds differ far more than arms do


def section_of(gains, change=lambda arm, seed: {}, seeds=(0, 1, 2, 3), design="one_at_a_time"):
    plan = plan_of({"arm": list(gains)}, design, ["H"], seeds)

    def outcome(trial):
        arm = trial.levels.get("arm")
        return finished(BASE[trial.seed] + gains.get(arm, [0] * 4)[trial.seed], **change(arm, trial.seed))

    return sections.of_study(plan, results_of(plan, outcome))[0]


CLEAR, WEAK, NONE = [0.05, 0.051, 0.049, 0.052], [0.01, 0.02, 0.03, 0.015], [0.01, -0.01, 0.02, -0.02]


def test_differences_are_paired_and_adjusted_by_holm():
    found = differences(section_of({"clear": CLEAR, "weak": WEAK, "none": NONE}), "accuracy")
    tests = [stats.ttest_1samp(gains, 0) for gains in (CLEAR, WEAK, NONE)]
    for each, test, factor in zip(found, tests, (3, 2, 1), strict=True):
        assert (each.found.low, each.found.high) == pytest.approx(tuple(test.confidence_interval()))
        assert each.adjusted_p_value == pytest.approx(factor * test.pvalue)
    assert [each.verdict for each in found] == ["better", "better", "no clear difference"]
    crowded = differences(section_of({"weak": WEAK, "a": NONE, "b": NONE}), "accuracy")[0]
    assert crowded.found.low > 0 and crowded.verdict == "no clear difference"


@pytest.mark.parametrize(
    ("gains", "options", "said"),
    [
        ({"a": CLEAR, "b": [-0.1] * 4}, {}, "the winner is a"),
        ({"a": CLEAR, "b": CLEAR[::-1]}, {}, "has the best mean accuracy, but its lead over"),
        ({"a": NONE, "b": NONE}, {}, "its lead over these arms could be chance: "),
        (dict.fromkeys("abc", NONE), {}, "its lead over each of the other arms could be chance."),
        ({"a": NONE}, {}, "No arm is clearly better than the baseline."),
        ({"a": [-each for each in CLEAR]}, {}, "the winner is Baseline"),
        ({"a": [1 / 360] * 4}, {"seeds": [0, 1]}, "there is no winner"),  # one more sample right, twice
        ({"a": CLEAR}, {"seeds": [0]}, "one seed cannot"),
        (
            {"control": [0] * 4, "a": CLEAR},
            {"design": "grid"},
            "are clearly better than the baseline (control): a",
        ),
    ],
)
def test_the_winner_has_to_beat_every_arm(gains, options, said):
    (text,) = conclusions(section_of(gains, **options))
    assert said in text


def test_an_arm_does_not_win_on_the_seeds_that_it_survived():
    section = section_of({"a": CLEAR, "b": NONE}, lambda arm, seed: {"diverged": (arm, seed) == ("a", 0)})
    assert differences(section, "accuracy")[0].verdict == "not tested"
    assert [row[2] for row in comparison.differences_table(section, "accuracy").rows] == ["3*", "4"]
    assert "no winner" in (text := next(conclusions(section))) and "Left out for diverging: a." in text


def test_unequal_device_time_is_warned_of():
    def warnings(time_s):
        return [
            *device_time_warnings(
                section_of({"a": NONE}, lambda arm, _: {"device_time_s": time_s if arm else 100})
            )
        ]

    assert warnings(96) == [] and "Baseline had 100.0 s, and a had 94.0 s" in warnings(94)[0]


def test_every_arm_is_drawn():
    arms = {f"arm{at}": NONE for at in range(15)}
    (figure,) = arm_curves(section_of(arms))
    legends = [axes.get_legend() for axes in figure.axes if axes.get_legend()]
    assert {text.get_text().strip() for each in legends for text in each.get_texts()} == {"Baseline", *arms}


@pytest.mark.parametrize(("spread", "is_whole"), [(0.01, True), (0.1, False)])
def test_a_band_is_shown_whole_unless_it_would_flatten_the_curve(spread, is_whole):
    axes = Figure().subplots()
    plot_with_bands(
        axes, [([1, 2], [estimate([mean - spread, mean + spread]) for mean in (0.5, 0.6)], {"color": "k"})], 1
    )
    low, high = axes.get_ylim()
    assert (low < 0.5 - 12.7 * spread and high > 0.6 + 12.7 * spread) == is_whole
    assert high - low < 0.6


def test_a_band_ends_where_a_score_must():
    (figure,) = arm_curves(section_of({"a": [0.4, -0.4]}, seeds=(0, 1)))
    heights = [y for band in figure.axes[0].collections for _, y in band.get_paths()[0].vertices]
    assert (min(heights), max(heights)) == (0, 100)


def test_a_random_designs_table_names_its_baseline():
    table = comparison.differences_table(section_of({"a": NONE, "b": CLEAR}, design="random"), "accuracy")
    assert table.notes == ["The baseline is a (the first combination drawn)."]


def test_a_curve_never_shows_only_the_seeds_that_ran_longer():
    plan = plan_of({}, seeds=(1, 2))
    runs = {1: finished(0.1, 0.2), 2: finished(0.3, 0.4, 0.5, 0.6)}
    curve = sections.of_study(plan, results_of(plan, lambda trial: runs[trial.seed]))[0].baseline.curve()
    assert [point.scores["accuracy"].mean for point in curve] == pytest.approx([0.2, 0.3, 0.4])
    assert curve[-1].time_s == 30


def test_latex_shows_text_as_it_was_written():
    assert escaped("a_b & 5% é 中") == r"a\_b \& 5\% \'{e} (U+4E2D)"


def compiled(tables, preamble="", around="{}"):
    """Returns the log of an article that inputs the tables."""
    if not shutil.which("pdflatex"):
        give_up = pytest.fail if os.environ.get("FEDRIG_TESTS_NEED_DOCKER") else pytest.skip
        give_up("needs pdflatex, as in Debian's texlive-latex-base")
    folder = tables[0].parent
    inputs = "\n\n".join(around.replace("{}", f"\\input{{{path.name}}}") for path in tables)
    (folder / "paper.tex").write_text(
        f"\\documentclass{{article}}{preamble}\\begin{{document}}{inputs}\\end{{document}}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
    return (folder / "paper.log").read_text(errors="replace")


def test_the_latex_compiles_without_any_package(tmp_path):
    names = [r"\undefined{x}", "[1] *", "* }{ ^^5c", 'a_b & #1 $5% ~<>|"`', "μ=é ß ç 中\n\nΔ ±†"]
    names.append("a name so long that it is wrapped [just] here")
    tables = comparison.write_latex_tables([section_of(dict.fromkeys(names, CLEAR))], tmp_path)
    assert [path.name for path in tables] == [
        f"1-demo-{kind}.tex" for kind in ("cells", "accuracy_differences", "jain_differences")
    ]
    assert r"$\pm$ gives the 95\% interval" in tables[0].read_text()
    assert "Missing character" not in compiled(tables)


@pytest.mark.parametrize(
    ("arms", "around"), [(3, r"\begin{table}\centering{}\caption{Arms.}\end{table}"), (3, "{}"), (60, "{}")]
)
def test_the_latex_fits_an_articles_page(tmp_path, arms, around):
    names = [f"algorithm.server_learning_rate {at}, round.deadline_s 15" for at in range(arms)]
    tables = comparison.write_latex_tables([section_of(dict.fromkeys(names, NONE))], tmp_path)
    assert tables[1].read_text().count("no clear difference") == arms
    log = compiled(tables, r"\usepackage{graphicx}", around)
    assert "Overfull" not in log and "too large" not in log
