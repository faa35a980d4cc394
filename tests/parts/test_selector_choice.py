"""A run warns if its selector had hardly any choice, and a study passes that on."""

import pytest

from fedrig.studies.definition import load_study
from fedrig.studies.design import lay_out
from fedrig.studies.execution import execute_run
from fedrig.studies.folder import StudyFolder
from fedrig.studies.report import write_report
from fedrig.studies.sweep import sweep
from fedrig_core.record.events import CohortSelected, RoundEnded
from fedrig_core.record.selector_choice import PREFIX
from fedrig_server.schedules.replay import script_of
from tests.faults.test_resuming import interrupted, request_for, run
from tests.parts.selector_files import answering
from tests.rounds.rig import ALWAYS, Rig
from tests.runs import summary_of

BUFFER = "round.schedule=buffer", "algorithm.buffer=2"


def warnings_of(summary):
    return [text for text in summary["warnings"] if text.startswith(PREFIX)]


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


@pytest.fixture
def first_ones(tmp_path):
    return answering(tmp_path, "online[:count]")


def test_too_few_online_for_a_choice(rig, first_ones):
    settings = *rig.trace(ALWAYS, ALWAYS, [], []), "rounds=3", "round.min_select=1"
    found = rig.run(*settings, "round.select=2", first_ones)
    assert warnings_of(found.summary) == [
        "The selector had a choice in 0 of the 3 rounds in which it was asked. In each there was room for "
        "every device that was online and free, so this run does not test round.selection. Lower "
        "round.select, or use more devices or scenario DH, in which all are online."
    ]
    replay = rig.run(*settings, "round.select=2", first_ones, script=script_of(found.history))
    uniform, choosing = rig.run(*settings, "round.select=2"), rig.run(*settings, "round.select=1", first_ones)
    assert [warnings_of(each.summary) for each in (replay, uniform, choosing)] == [[], [], []]


@pytest.mark.parametrize(("budget_s", "said"), [(260, []), (290, ["only 1 of the 11 rounds"])])
def test_a_rare_choice_is_counted_in_the_rounds_that_fit(rig, first_ones, budget_s, said):
    """Rounds take 25 s, and the third device is online only for the first."""
    settings = *rig.trace(ALWAYS, ALWAYS, [(0, 30)]), "round.select=2", first_ones
    summary = rig.run(*settings, "rounds=99", f"max_device_time_s={budget_s}").summary
    assert [text.removeprefix(PREFIX).partition(" in which")[0] for text in warnings_of(summary)] == said


def test_a_selector_that_leaves_devices_out_has_chosen(rig, tmp_path):
    assert warnings_of(rig.run(answering(tmp_path, "online[1:]")).summary) == []


@pytest.mark.parametrize(("select", "warnings"), [(4, 1), (2, 0)])
def test_under_a_buffer(rig, first_ones, select, warnings):
    summary = rig.run(*BUFFER, "rounds=4", f"round.select={select}", first_ones).summary
    assert len(warnings_of(summary)) == warnings


@pytest.mark.parametrize("kind", [RoundEnded, CohortSelected])
@pytest.mark.parametrize("schedule", [(), (*BUFFER, "round.window_s=0")], ids=["cohorts", "buffer"])
def test_a_resumed_run_counts_each_round_once(tmp_path, first_ones, kind, schedule):
    settings = "data.devices=10", "population.scenario=U", "fleet.timing_only=true", first_ones, *schedule
    run(request_for(tmp_path / "whole", *settings))
    folder = interrupted(tmp_path / "run", *settings, kind=kind)
    assert run(request_for(folder, *settings)) == 0
    (warning,) = warnings_of(summary_of(folder))
    assert [warning] == warnings_of(summary_of(tmp_path / "whole"))
    assert "0 of the 6 rounds" in warning
    assert "DH" not in warning


def test_the_terminal_quotes_the_trace_and_shows_the_warning_once(tmp_path, first_ones, capsys):
    settings = "data.devices=10", "population.scenario=H", "population.trace=lively", "fleet.timing_only=true"
    assert run(request_for(tmp_path / "run", *settings, first_ones)) == 0
    shown = capsys.readouterr().out
    assert "Each device follows the trace of its own name from 'lively'." in shown
    assert shown.count(f"Warning: {PREFIX}") == 1


def test_a_sweep_and_its_report_tell_of_it(rig, first_ones, tmp_path, capsys):
    rig.trace(ALWAYS, ALWAYS, [], [])
    (tmp_path / "study.toml").write_text(
        'experiments = "experiment.toml"\nscenarios = ["H"]\nseeds = [1]\n'
        'set = { round.select = 2, population.trace = "trace.csv" }\n'
        'factors.round.selection = ["chooser.py:Mine"]'
    )
    folder = StudyFolder(tmp_path / "study")

    def execute(specs):
        yield from (execute_run(spec, tmp_path / "runs") for spec in specs)

    assert sweep(lay_out(load_study(str(tmp_path / "study.toml")), (), "sim"), folder, execute) == 0
    told = "In 1 of 3 runs the selector had little or no choice"
    assert f"Warning: {told}" in capsys.readouterr().out
    assert told in write_report(folder).read_text(encoding="utf-8")
