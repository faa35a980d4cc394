"""A workload's own metrics in a study's tables and paired differences."""

import json
from dataclasses import replace

import pytest
from scipy import stats

from fedrig.studies.definition import load_study
from fedrig.studies.design import lay_out
from fedrig.studies.execution import execute_run
from fedrig.studies.report import comparison, figures, sections, write_report
from fedrig.studies.report.differences import differences
from tests.studies.made_up import finished, plan_of, results_of, stored
from tests.studies.test_report import interval, numbers, rows, text_of

BASE, GAINS = [9000.0, 9500.0, 9900.0], [-500.0, -520.0, -510.0]


@pytest.fixture(autouse=True)
def no_rendering(monkeypatch):
    monkeypatch.setattr(figures, "_save", lambda figure, png: png.write_bytes(b""))


def with_metrics(*metrics, loss=0.5):
    """A run with an evaluation for each table of metrics."""
    made = finished(losses=[loss] * len(metrics), metrics=metrics[-1])
    pairs = zip(made["evaluations"], metrics, strict=True)
    return made | {"evaluations": [replace(each, metrics=own) for each, own in pairs]}


def outcome(trial, loss=0.5):
    rmse = BASE[trial.seed] + GAINS[trial.seed] * bool(trial.levels) + 2000 * (trial.scenario == "H")
    return with_metrics(
        *({"rmse": rmse + off, "<b>_accuracy": -rmse / 1e8} for off in (1e6, 7, -7)), loss=loss
    )


def plan(last_rounds):
    return plan_of({"arm": ["mine"]}, "one_at_a_time", ["H"], [0, 1, 2], last_rounds=last_rounds)


@pytest.mark.parametrize("loss", [0.5, None])
def test_metrics_are_compared_without_saying_which_way_is_better(tmp_path, loss):
    text = text_of(write_report(stored(tmp_path, plan(2), lambda trial: outcome(trial, loss))))
    test = stats.ttest_1samp(GAINS, 0)
    (row,) = rows(tmp_path, "differences.csv", measure="metrics.rmse")
    expected = [-510, *test.confidence_interval(), test.pvalue]
    assert numbers(row, "mean", "low", "high", "p_value") == pytest.approx(expected)
    assert "rmse mine H 3 −510 −535 to −485 < 0.001 lower" in text
    assert "<b>_accuracy mine H 3 +0.00000510 +0.00000485 to +0.00000535 < 0.001 higher" in text
    assert "-0.00009467 ±0.00001120 9,467 ±1,120" in text  # as they are, whatever their names end in
    assert [each["gap_closed"] for each in rows(tmp_path, "differences.csv")] == [""] * (2 + bool(loss))
    (cell,) = rows(tmp_path, "cells.csv", scenario="U")
    assert interval(cell, "metrics.rmse")[0] == pytest.approx(sum(BASE) / 3)
    assert [float(run["metrics.rmse"]) for run in rows(tmp_path, "runs.csv", scenario="U")] == BASE
    assert "9,467 $\\pm$ 1,120" in (tmp_path / "exports" / "1-demo-cells.tex").read_text()
    assert "$-$510" in (tmp_path / "exports" / "1-demo-metrics_differences.tex").read_text()


def test_a_large_metrics_rounding_error_is_no_evidence():
    def shifted(trial):
        return with_metrics({"bytes": 1e7 * 3.3**trial.seed + 0.1 * bool(trial.levels)})

    (section,) = sections.of_study(plan(1), results_of(plan(1), shifted))
    assert differences(section, "metrics.bytes")[0].p_value == 0.25  # three equal signs


def test_a_small_loss_keeps_three_digits():
    made = plan_of({})
    (section,) = sections.of_study(made, results_of(made, lambda trial: finished(losses=[0.000123])))
    assert comparison.cells_table(section).rows[0][3] == "0.000123"


def test_a_small_difference_in_loss_is_not_shown_as_zero():
    def small(trial):
        return finished(losses=[1e-4 - bool(trial.levels) * (3e-5 + trial.seed * 1e-6)])

    (section,) = sections.of_study(plan(1), results_of(plan(1), small))
    assert comparison.differences_table(section, "loss").rows[0][3] == "−0.0000310"


def test_a_metric_that_stops_being_finite_gives_its_seed_no_score():
    def overflowing(trial):
        sound = {"perplexity": 10.0 + trial.seed**2 * bool(trial.levels)}
        return with_metrics(sound, {} if trial.levels and trial.seed == 2 else sound)

    (section,) = sections.of_study(plan(2), results_of(plan(2), overflowing))
    assert differences(section, "metrics.perplexity")[0].verdict == "not tested"
    (row,) = (row for row in comparison.cells_table(section).rows if row[0] == "mine")
    assert row[4] == "10.50 ± 6.35 (n = 2)"


@pytest.mark.parametrize("last_rounds", [1, 2])
def test_an_older_result_counts_only_if_its_summary_has_the_score(tmp_path, last_rounds):
    folder = stored(tmp_path, plan(last_rounds), outcome)
    for path in (tmp_path / "results").iterdir():
        result = json.loads(path.read_text())
        for evaluation in result["evaluations"]:
            del evaluation["metrics"]
        path.write_text(json.dumps(result))
    text = text_of(write_report(folder))
    assert ("rmse mine H 3 −510" in text) == (last_rounds == 1)
    assert ("own metrics are left out for 9 runs" in text) == (last_rounds == 2)


def test_a_run_keeps_a_regressions_metrics_for_every_evaluation(tmp_path, data_root):
    lines = [f"d{row % 2},{row % 7 / 2},{row % 7 * 3.5 + row / 100}" for row in range(20)]
    (tmp_path / "t.csv").write_text("\n".join(["device,x,target", *lines]))
    (tmp_path / "e.toml").write_text('task = "t.csv"\nrounds = 2\nevaluate_every = 1')
    (tmp_path / "s.toml").write_text('experiments = "e.toml"\nscenarios = ["U"]\nseeds = [1]')
    (spec,) = lay_out(load_study(str(tmp_path / "s.toml")), (), "sim").specs.values()
    result = execute_run(spec, tmp_path / "runs")
    *_, earlier, last = (each.metrics for each in result.evaluations)
    assert last == result.summary["metrics"] and earlier["rmse"] != last["rmse"]
