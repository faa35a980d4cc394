"""The warnings of a study's runs, as the terminal and the report show them."""

from fedrig.studies.definition import load_study
from fedrig.studies.design import lay_out
from fedrig.studies.execution import execute_run
from fedrig.studies.folder import StudyFolder
from fedrig.studies.report import figures, sections, write_report
from fedrig.studies.report.result_warnings import MOST_KINDS, run_warnings
from fedrig.studies.sweep import sweep
from fedrig_core.plurals import counted
from tests.studies.made_up import finished, plan_of, results_of
from tests.studies.test_report import rows, text_of


def shown(warnings_of, seeds=(1,), factors=None):
    plan = plan_of(factors or {}, "one_at_a_time", seeds=seeds)
    results = results_of(plan, lambda trial: finished(0.5, warnings=warnings_of(trial)))
    return list(run_warnings(sections.of_study(plan, results)))


def test_warnings_that_differ_only_in_numbers_are_shown_once():
    def warnings_of(trial):
        lost = f"It lost {counted(trial.seed, 'round')}, by {(-0.3) ** trial.seed:.3g} s."
        return (
            ["On pi4 it is hot."] * (trial.seed < 3) + ["On pi5 it is hot."] * (trial.seed == 9) + [lost] * 2
        )

    assert shown(warnings_of, range(1, 1001)) == [
        "In 1,000 of 1,000 runs, with details that vary: It lost 1 round, by -0.3 s.",
        "In 2 of 1,000 runs: On pi4 it is hot.",
        "In 1 of 1,000 runs: On pi5 it is hot.",
    ]


def test_a_runs_first_warning_of_a_kind_stands_for_its_later_ones():
    assert shown(lambda trial: ["Worker 1 was lost.", "Worker 2 was lost."]) == [
        "In 1 of 1 run, with details that vary: Worker 1 was lost."
    ]


def test_many_kinds_of_warning_are_cut_short():
    *first, last = shown(lambda trial: [f"Device d{trial.seed} is odd."], range(MOST_KINDS + 5))
    assert len(first) == MOST_KINDS and last.startswith("The runs gave 5 other warnings.")


def test_an_ignored_key_is_quiet_only_if_it_is_there_for_other_arms():
    def warnings_of(trial):
        key = "level" if trial.levels else "trace"
        return [f"all.runs has no effect: {key}.", f"{key} has no effect: no."]

    assert shown(warnings_of, factors={"arm": ["mine"]}) == [
        "In 2 of 2 runs, with details that vary: all.runs has no effect: trace.",
        "In 1 of 2 runs: level has no effect: no.",
    ]


def test_a_sweep_and_its_report_show_what_real_runs_warn_of(tmp_path, data_root, capsys, monkeypatch):
    monkeypatch.setattr(figures, "_save", lambda figure, png: png.write_bytes(b""))
    (tmp_path / "study.toml").write_text(
        'experiments = "demo"\nscenarios = ["U"]\nseeds = [1, 2]\n'
        "set = { rounds = 1, max_device_time_s = 1e6, algorithm.mu = 5 }"
    )
    work, folder = lay_out(load_study(str(tmp_path / "study.toml"))), StudyFolder(tmp_path / "study")
    sweep(work, folder, lambda specs: (execute_run(spec, tmp_path / "runs") for spec in specs))
    printed, page = " ".join(capsys.readouterr().out.split()), text_of(write_report(folder))
    ignored, *_, unspent = rows(folder.path, "runs.csv")[0]["warnings"].split(" | ")
    assert "max_device_time_s" in unspent and "algorithm.mu has no effect" in ignored
    assert printed.count(unspent) == page.count(unspent) == page.count(f"In 2 of 2 runs: {ignored}") == 1
    assert ignored not in printed  # the command says so before the first run
