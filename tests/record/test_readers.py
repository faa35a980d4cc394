"""What the summary, the tables, the terminal and the metrics say of a run's parts and its late updates."""

import math
from dataclasses import replace

import pytest

import fedrig
from fedrig.compare import compare_runs
from fedrig.run_terminal import Terminal
from fedrig.studies.tally import Tally
from fedrig_core.record import events
from fedrig_core.record.summary import method_label
from fedrig_server.metrics import Metrics
from fedrig_server.schedules.replay import script_of
from tests.dashboard.histories import stored
from tests.rounds.rig import Rig, mix

PAIR = "data.devices=2", mix(0.5), "rounds=3"


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    return Rig(tmp_path_factory.mktemp("runs"))


@pytest.fixture(scope="module")
def keeping(rig):
    """The slow device misses round 1 and joins round 2. Its second task is cut off when round 3 closes."""
    return rig.run(*PAIR, "round.late_updates=keep")


def heard(listener, run):
    for event in run.history:
        listener(event)
    return listener


def test_every_reader_counts_the_update_that_came_late(keeping):
    loaded = fedrig.load_run(keeping.folder)
    assert loaded.summary["accepted_late"] == 1
    counts = loaded.rounds[["selected", "accepted", "accepted_late", "discarded"]]
    assert counts.to_numpy().tolist() == [[2, 1, 0, 0], [1, 2, 1, 0], [2, 1, 0, 1]]
    value = heard(Metrics(), keeping).registry.get_sample_value
    assert [value("fedrig_accepted_late_total", {"device_class": c}) for c in ("quick", "slow")] == [0, 1]
    assert value("fedrig_selected_devices_total") == 5
    counts = heard(Tally(), keeping).result("id", keeping.summary, 0).counts
    assert (counts.accepted, counts.discarded, counts.failed) == ([1, 2, 1], [0, 0, 1], [0, 0, 0])


def test_the_terminal_tells_of_tasks_that_run_on_and_of_updates_that_came_late(keeping, capsys):
    heard(Terminal(), keeping).show_summary(keeping.summary, keeping.folder)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[0].startswith("FedAvg + late updates on mnist")
    assert [line.partition("online ")[2] for line in lines if line.startswith("round ")] == [
        "1/1 accepted 1 still running",
        "2/2 accepted 1 of them late",
        "1/2 accepted 1 discarded",
    ]
    assert "tasks 4 accepted, 1 discarded; 1 of the accepted came late" in lines


def test_a_replay_has_the_same_late_updates_and_a_buffer_has_none(rig, keeping):
    replay = rig.run(*PAIR, "round.late_updates=keep", script=script_of(keeping.history))
    assert replay.summary["accepted_late"] == 1
    settings = "round.schedule=buffer", "algorithm.buffer=1", "round.deadline_s=99"
    buffer = rig.run(*PAIR, *settings)
    assert any(task.outcome == "accepted" and task.started_round < task.round for task in buffer.tasks)
    found = compare_runs(keeping.folder, buffer.folder)["runs"]
    assert found["accepted_late"] == [1, 0]
    assert found["method"] == ["FedAvg + late updates", "FedAvg + buffer"]
    assert buffer.summary["algorithm"] == "FedAvg"


@pytest.mark.parametrize(
    ("algorithm", "rules", "label"),
    [
        ({"combiner": "mean", "staleness": "polynomial"}, {"schedule": "cohorts"}, "FedAvg"),
        ({"server_optimizer": "yogi"}, {"schedule": "buffer"}, "FedAvg + server yogi + buffer"),
        ({"combiner": "krum"}, {"selection": "in/mine.py:Fast"}, "FedAvg + krum combiner + Fast selector"),
    ],
)
def test_the_method_names_every_part_that_is_not_the_default(keeping, algorithm, rules, label):
    assert (
        method_label(replace(keeping.history[0], experiment={"algorithm": algorithm, "round": rules}))
        == label
    )


def test_a_diagnostic_that_is_no_number_is_missing_from_the_table(keeping, tmp_path):
    def with_gap(event):
        if not isinstance(event, events.RoundEnded):
            return event
        return replace(event, diagnostics={"krum_faults": math.nan if event.round == 2 else 1.0})

    rounds = fedrig.load_run(stored(tmp_path / "run", map(with_gap, keeping.history))).rounds
    assert rounds["diagnostics.krum_faults"].isna().tolist() == [False, True, False]
