"""A study's report, from results that are written by hand."""

import csv
import html
import re

import pytest
from typer.testing import CliRunner

from fedrig.cli import app
from fedrig.studies.report import canvas, effects, figures, importances, sections, views, write_report
from fedrig_core.errors import InputError
from tests.studies.made_up import failed, finished, plan_of, results_of, stored

T_2 = 4.302653  # Student's 97.5% quantile for 2 degrees of freedom


@pytest.fixture
def report(tmp_path, monkeypatch):
    """Gives the page's text. Figures are built, and not rendered."""
    monkeypatch.setattr(figures, "_save", lambda figure, png: png.write_bytes(b""))

    def report(plan, outcome):
        return text_of(write_report(stored(tmp_path, plan, outcome)))

    return report


def text_of(page):
    body = page.read_text(encoding="utf-8").partition("<body>")[2]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", body)).split())


def rows(folder, name, **where):
    with (folder / "exports" / name).open(encoding="utf-8-sig", newline="") as file:
        return [row for row in csv.DictReader(file) if where.items() <= row.items()]


def numbers(row, *names):
    return [float(row[name]) if row[name] else None for name in names]


def interval(row, name):
    return numbers(row, *(f"{name}_{part}" for part in ("mean", "low", "high", "n")))


def kinds(folder):
    return {path.stem.rpartition("-")[2] for path in (folder / "exports").glob("*.png")}


def test_each_run_is_divided_by_the_baseline_of_its_own_experiment_and_seed(report, tmp_path):
    def outcome(trial):
        base = {1: 0.8, 2: 0.4, 3: 0.6}[trial.seed] / (2 if trial.experiment == "other" else 1)
        score = base * ({1: 0.5, 2: 0.7, 3: 0.9}[trial.seed] if trial.scenario == "H" else 1)
        return finished(0.99, score - 0.05, score + 0.05, every=5)  # the first is at round 5 of 15

    plan = plan_of({}, "one_at_a_time", ("U", "H"), (1, 2, 3), ("demo", "other"), last_rounds=10)
    text = report(plan, outcome)
    margin = T_2 * 0.2 / 3**0.5
    for experiment in ("demo", "other"):
        (cell,) = rows(tmp_path, "cells.csv", experiment=experiment, scenario="H")
        assert interval(cell, "accuracy_normalised") == pytest.approx([0.7, 0.7 - margin, 0.7 + margin, 3])
    (baseline,) = rows(tmp_path, "cells.csv", experiment="demo", scenario="U")
    assert interval(baseline, "accuracy") == pytest.approx([0.6, 0.6 - margin, 0.6 + margin, 3])
    assert interval(baseline, "accuracy_normalised") == [1, None, None, 3]
    assert "0.700 ±0.497" in text
    assert re.findall(r"In scenario (\w+),", text) == ["U", "H"]
    assert "2 evaluations in its last 10 rounds" in text
    assert "54.0%, 90% of the baseline's mean under U" in text

    place = {"experiment": "demo", "scenario": "U"}
    (last,) = rows(tmp_path, "curves.csv", round="15", **place)
    assert numbers(last, "time_s", "accuracy_mean") == pytest.approx([150, 0.65])
    (first,) = rows(tmp_path, "counts.csv", round="1", **place)
    assert numbers(first, "online", "accepted", "discarded", "failed") == [20, 7, 1, 2]
    (cat,) = rows(tmp_path, "labels.csv", label="cat", **place)
    assert numbers(cat, "accepted_share_mean", "population_share_mean", "ratio_mean") == [0.75, 0.5, 1.5]


def test_doubtful_runs_are_marked_and_only_some_count(report, tmp_path):
    outcomes = {
        1: finished(0.6, trustworthy=False),
        2: finished(0.1, rounds_succeeded=0),
        3: finished(0.99, diverged=True),
        4: failed("The disk is full."),
        5: None,
    }
    plan = plan_of({}, "one_at_a_time", ("U", "H"), outcomes, on="docker")
    text = report(plan, lambda trial: outcomes[trial.seed] if trial.scenario == "H" else finished(0.7))
    (cell,) = rows(tmp_path, "cells.csv", scenario="H")
    assert numbers(cell, "seeds", "counted", "accuracy_mean") == pytest.approx([5, 2, 0.35])
    assert numbers(cell, "diverged", "no_round_succeeded", "untrustworthy", "failed", "missing") == [1] * 5
    assert cell["reached_target"] == "0"
    states = [row["status"] for row in rows(tmp_path, "runs.csv", scenario="H")]
    assert states == ["finished", "finished", "diverged", "failed", "missing"]
    for words in ("2 of 5 *1 †1 ‡1 !1 ?1", "Missing: 1 of 10 runs", "The disk is full."):
        assert words in text


def test_the_page_names_results_of_another_version(report):
    plan = plan_of({}, scenarios=("U", "H"))
    assert "another version" not in report(plan, lambda trial: finished(0.5))
    older = {"U": finished(0.5, fedrig_version="0.1.0"), "H": finished(0.4)}
    assert "another version: 1 by fedrig 0.1.0." in report(plan, lambda trial: older[trial.scenario])


def test_a_seed_whose_baseline_diverged_has_no_ratio(report, tmp_path):
    def outcome(trial):
        return finished(0.4 if trial.levels else 0.8, diverged=not trial.levels and trial.seed == 2)

    text = report(plan_of({"a": ["1"]}, seeds=(1, 2)), outcome)
    (cell,) = rows(tmp_path, "cells.csv", **{"factor.a": "1"})
    assert interval(cell, "accuracy_normalised") == [0.5, None, None, 1]
    assert cell["accuracy_n"] == "2"
    assert "no baseline for seed 2 (diverged)" in text
    assert "0.500 (n = 1)" in text


def test_time_to_target_has_no_mean_unless_every_seed_got_there(report, tmp_path):
    def outcome(trial):
        if trial.seed == 2:
            return finished(0.1, 0.2, 0.3 if trial.scenario == "H" else 0.6, every=4)
        return finished(0.5, 0.4, 0.7, every=4)

    text = report(plan_of({}, "one_at_a_time", ("U", "H"), (1, 2), target_accuracy=0.5), outcome)
    found = [numbers(row, "reached_target", "time_to_target_s_mean") for row in rows(tmp_path, "cells.csv")]
    assert found == [[2, 80], [1, None]]
    assert "only 1 of 2, in 40.0" in text
    assert "4 rounds apart" in text


@pytest.mark.parametrize(
    ("outcome", "drawn"),
    [
        (finished(), {"device_time", "rounds_succeeded", "counts"}),
        (finished(losses=[2.0, 1.0]), {"loss", "loss_normalised", "device_time", "curves", "arms", "counts"}),
        (finished(0.1, diverged=True), set()),
        (failed("No."), set()),
        (None, set()),
    ],
)
def test_one_seed_with_little_to_show(report, tmp_path, outcome, drawn):
    plan = plan_of({"a": ["1", "2"]})
    with stored(tmp_path, plan, lambda trial: None).claimed(plan):
        (tmp_path / "exports").mkdir()
        (tmp_path / "exports" / "1-earlier-accuracy.png").touch()
    text = report(plan, lambda trial: outcome)
    assert kinds(tmp_path) == drawn
    assert not re.search(r"±\d|\bnan\b", text)
    cells = rows(tmp_path, "cells.csv")
    assert len(cells) == 3
    assert {value for row in cells for name, value in row.items() if name.endswith(("_low", "_high"))} == {""}


def section_of(plan, outcome):
    (section,) = sections.of_study(plan, results_of(plan, outcome))
    return section


def test_a_grid_has_lines_over_its_numbers_and_a_mark_where_all_diverged():
    def outcome(trial):
        share = float(trial.levels.get("stragglers", 0))
        is_lost = trial.levels == {"algorithm": "B", "data": "skewed", "stragglers": "0.9"}
        return finished(0.95 - share / 2 - 0.1 * (trial.levels.get("data") == "skewed"), diverged=is_lost)

    factors = {"algorithm": ["A", "B", "C"], "data": ["even", "skewed"], "stragglers": ["0.9", "0", "0.5"]}
    section = section_of(plan_of(factors), outcome)
    with canvas.styled():
        figure = effects.effect(section, views.of_section(section), "accuracy", normalised=False)
    even, skewed = figure.axes
    assert [text.get_text().strip() for text in figure.legends[0].texts] == ["A", "B", "C"]
    assert (skewed.get_title("left"), skewed.get_xlabel()) == ("skewed", "stragglers")
    assert [text.get_text() for text in skewed.get_xticklabels()] == ["0", "0.5", "0.9"]
    assert list(skewed.lines[1].get_ydata()) == pytest.approx([85, 60, float("nan")], nan_ok=True)
    assert [[text.get_text() for text in axes.texts] for axes in (even, skewed)] == [[], ["*"]]


def test_one_factors_arms_share_the_baselines_scale():
    plan = plan_of({"arm": ["A"]}, "one_at_a_time")
    section = section_of(plan, lambda trial: finished(0.9 if trial.levels else 0.5))
    with canvas.styled():
        scenarios, arms = effects.effect(section, views.of_section(section), "accuracy", False).axes
    assert scenarios.get_ylim() == arms.get_ylim()


def test_an_interval_that_is_cut_off_ends_in_an_arrow():
    def arrows(spread):
        section = section_of(
            plan_of({"arm": ["A"]}, seeds=(0, 1)), lambda trial: finished(0.5 + spread * trial.seed)
        )
        with canvas.styled():
            figure = effects.effect(section, views.of_section(section), "accuracy", normalised=False)
        return [line.get_marker() for axes in figure.axes for line in axes.lines if not line.get_clip_on()]

    assert arrows(0.001) == [] and set(arrows(0.1)) == {"v", "^"}


def test_a_random_design_shows_each_factor_averaged_over_the_others():
    plan = plan_of({"a": ["1", "2"], "b": ["1", "2", "6"]}, "random")
    section = section_of(
        plan, lambda t: finished(device_time_s=10 * float(t.levels.get("a", 9)) + float(t.levels.get("b", 0)))
    )
    figure = effects.effect(section, views.of_section(section), "device_time_s", normalised=False)
    assert [list(axes.lines[0].get_ydata()) for axes in figure.axes] == [[13, 23], [16, 17, 21]]


def test_the_command_keeps_users_text_as_text(tmp_path, monkeypatch):
    monkeypatch.setattr(importances, "RESAMPLES", 2)
    monkeypatch.setattr(figures, "DPI", 30)
    nasty = "=<script>$\\oops{$</script>"
    factors = {nasty: [nasty, "_b"], "n": ["-0.5", "007", "2", "3", "4"]}
    plan = plan_of(factors, experiments=(f"../{nasty}",), title=nasty)

    def outcome(trial):
        return (
            failed(f"{nasty}\n=2")
            if trial.run_id == "run1"
            else finished(device_time_s=int(trial.run_id[3:]))
        )

    study, out = stored(tmp_path / "study", plan, outcome).path, tmp_path / "out"
    result = CliRunner().invoke(app, ["report", str(study), "--out", str(out)], catch_exceptions=False)
    assert str(out / "report.html") in result.output
    assert not (study / "exports").exists()
    assert "<script" not in (out / "report.html").read_text(encoding="utf-8")
    assert text_of(out / "report.html").count(nasty) > 5
    assert all(re.fullmatch(r"[\w-]+\.(csv|png|pdf|tex)", path.name) for path in (out / "exports").iterdir())
    assert (out / "exports" / "1-script-oops-script-device_time.pdf").read_bytes().startswith(b"%PDF")
    _, first, second, *_ = rows(out, "runs.csv")
    assert (first[f"factor.{nasty}"], first["error"]) == (f"'{nasty}", f"'{nasty}\n'=2")
    assert (first["factor.n"], second["factor.n"]) == ("-0.5", "'007")

    for words, reason in (([str(out)], "Name it alone"), (["--all-rounds"], "no timelines")):
        with pytest.raises(InputError, match=reason):
            CliRunner().invoke(app, ["report", str(study), *words], catch_exceptions=False)


def test_a_folder_that_cannot_be_written_is_named(tmp_path):
    folder = stored(tmp_path, plan_of({}), lambda trial: None)
    (tmp_path / "exports" / "runs.csv").mkdir(parents=True)
    with pytest.raises(InputError, match=r"Cannot write .*runs\.csv"):
        write_report(folder)


@pytest.mark.parametrize("design", ["one_at_a_time", "grid"])
def test_a_factor_is_idle_only_once_every_run_has_shown_it(design):
    def outcome(trial):
        return finished(0.5, model_sha256=f"{trial.seed} {trial.scenario == 'H' and trial.levels.get('b')}")

    plan = plan_of({"a": ["1", "2"], "b": ["1", "2"]}, design, ("U", "H"), (1, 2))
    assert [section_of(plan, outcome).has_no_effect(factor) for factor in "ab"] == [True, False]
    assert not section_of(
        plan, lambda trial: outcome(trial) if trial.scenario == "U" else None
    ).has_no_effect("b")


def test_the_page_shows_the_settings_and_names_an_idle_factor(report):
    plan = plan_of({"mu": ["0", "1"]})
    plan.settings["demo"] = {"task": "mnist", "rounds": 20, "seed": 9, "algorithm": {"name": "<b>.py"}}
    text = report(plan, lambda trial: finished())
    assert "task = mnist, rounds = 20 Key Value task mnist rounds 20 algorithm.name <b>.py" in text
    assert "The factor mu changed nothing" in text
