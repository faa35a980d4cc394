"""Whole runs over gRPC, on worker processes that stay up from one run to the next."""

import os
import shutil
import threading

import pytest
import torch
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from fedrig_core.errors import ExperimentError, FedrigError
from fedrig_core.record import events
from fedrig_server.metrics import Metrics
from tests.fleets.workers import Workers
from tests.runs import (
    assert_agrees_with_simulator,
    assert_devices_moved,
    at_round,
    events_of,
    summary_of,
)

LIVE = ("data.devices=2", "round.select=2", "fleet.speed=4")


def test_a_pool_gives_the_simulators_model_and_says_that_it_paces(workers, tmp_path):
    summary = workers.run(tmp_path / "run", "algorithm.name=scaffold")
    assert (summary["fleet"], summary["enforcement"]) == ("pooled", {"cpu": "pacing", "link": "pacing"})
    assert [text.split(":")[0] for text in summary["warnings"] if "paced" in text] == [
        "Links are paced in user space, not shaped by tc",
        "Training is paced in user space, not throttled by cgroups",
    ]
    assert_devices_moved(tmp_path / "run")
    assert_agrees_with_simulator(tmp_path / "run", tmp_path / "sim")
    kept = {"experiment.toml", "events.jsonl", "summary.json", "model.safetensors", "report.html"}
    assert {path.name for path in (tmp_path / "run").iterdir()} == kept


def test_a_run_records_how_its_workers_differ_and_warns_of_a_simulators_key(tmp_path, monkeypatch):
    here = torch.backends.cpu.get_cpu_capability()
    monkeypatch.setenv("ATEN_CPU_CAPABILITY", "default")  # for the worker, as on an older processor
    with Workers(1) as other:
        summary = other.run(
            tmp_path, "fleet.workers=1", "rounds=1", "round.deadline_s=none", "fleet.gpu=false"
        )
    assert summary["environment"]["instruction_set"] == here
    assert summary["worker_environments"] == [{"instruction_set": "DEFAULT"}] * (here != "DEFAULT")
    assert [text for text in summary["warnings"] if "no effect" in text] == [
        "fleet.gpu has no effect: only the simulator can train on a GPU."
    ]


def test_a_model_beyond_grpcs_cap_goes_through_and_scaffolds_double_payload_is_counted(workers, tmp_path):
    (tmp_path / "large.py").write_text(
        "import fedrig, torch\n"
        "task = fedrig.Task(\n"
        "    model=lambda: torch.nn.Linear(1100, 1000),\n"
        "    data=lambda: (torch.ones(20, 1100), torch.arange(20))\n"
        ")\n"
    )
    (tmp_path / "large.toml").write_text('task = "large.py"\nrounds = 1\ndata.devices = 2\nfleet.speed = 100')
    summary = workers.serve(tmp_path / "large.toml", tmp_path / "run", "algorithm.name=scaffold")
    model_bytes = 4 * 1101 * 1000
    assert model_bytes > 2**22 and summary["outcomes"]["accepted"] == 2
    assert summary["downloaded_bytes"] == summary["uploaded_bytes"] == 2 * 2 * model_bytes
    assert_agrees_with_simulator(tmp_path / "run", tmp_path / "sim")


def test_a_stock_strategy_gives_the_simulators_model(workers, tmp_path):
    assert workers.run(tmp_path / "run", "flower.strategy=FedAdam")["algorithm"] == "Flower's FedAdam"
    assert_agrees_with_simulator(tmp_path / "run", tmp_path / "sim")


def test_a_task_file_that_fails_on_a_worker_ends_the_run_before_round_one(workers, tmp_path):
    (tmp_path / "shy.py").write_text(
        f"import fedrig, os, torch\nassert os.getpid() == {os.getpid()}, 'only at home'\n"
        "task = fedrig.Task(model=lambda: torch.nn.Linear(1, 2), "
        "data=lambda: (torch.ones(9, 1), [0, 1, 1] * 3))\n"
    )
    (tmp_path / "shy.toml").write_text('task = "shy.py"\ndata.devices = 2')
    with pytest.raises(FedrigError, match=r"trial task: .*shy\.py, line 2: AssertionError: only at home"):
        workers.serve(tmp_path / "shy.toml", tmp_path / "run")
    assert events_of(tmp_path / "run", events.CohortSelected) == []


@pytest.mark.parametrize("fleet", [LIVE, ("round.select=2",)], ids=["live", "pooled"])
def test_late_and_discarded_work_is_rolled_back(workers, tmp_path, fleet):
    """One of each round's two is a straggler that cannot be on time."""
    stragglers = (
        "population.stragglers=0.5",
        "training.epochs=2",
        "round.deadline_s=14",
        "round.update_fraction=0.5",
    )
    summary = workers.run(
        tmp_path / "run", *fleet, *stragglers, "algorithm.name=fedpd", "rounds=4", "fleet.speed=7"
    )
    assert (summary["outcomes"]["accepted"], summary["outcomes"]["late"]) == (4, 4)
    assert all(
        end.end_s - end.start_s >= 1 + 14 - 1e-9 for end in events_of(tmp_path / "run", events.RoundEnded)
    )
    assert_agrees_with_simulator(tmp_path / "run", tmp_path / "sim")


@pytest.mark.parametrize(("on_offline", "cause"), [("pause", "paused"), ("drop", "dropped")])
@pytest.mark.parametrize("workers_used", [2, 1], ids=["live", "pooled"])
def test_a_device_that_leaves_loses_its_task_and_returns(workers, tmp_path, workers_used, on_offline, cause):
    (tmp_path / "trace.csv").write_text("device,start_s,end_s\n0,0,9000\n1,0,2.5\n1,10.5,9000\n")
    trace = "population.scenario=BH", f"population.trace={tmp_path / 'trace.csv'}", "round.deadline_s=9"
    rules = f"population.on_offline={on_offline}", "round.update_fraction=0.5", "rounds=2"
    workers.run(tmp_path / "run", *LIVE, *trace, *rules, f"fleet.workers={workers_used}")
    tasks = events_of(tmp_path / "run", events.TaskEnded)
    assert [(task.device, task.outcome, task.cause) for task in tasks] == [
        (0, "accepted", None),
        (1, "offline", cause),
        (0, "accepted", None),
        (1, "accepted", None),
    ]


def test_a_pool_credits_a_long_outage_to_the_clock(workers, tmp_path):
    (tmp_path / "trace.csv").write_text("device,start_s,end_s\n0,0,2\n0,86402,90000\n1,0,90000\n")
    trace = "population.scenario=BH", f"population.trace={tmp_path / 'trace.csv'}", "round.partial_work=wait"
    summary = workers.run(tmp_path / "run", *LIVE, *trace, "rounds=1", "fleet.workers=1")
    assert summary["outcomes"]["accepted"] == 2
    assert 86402 < summary["device_time_s"] < 86500


def test_lost_device_state_resets_everyones_and_says_so(workers, tmp_path):
    def forget():
        shutil.rmtree(tmp_path / "run" / "work" / "state")
        (tmp_path / "run" / "work" / "state").mkdir()

    summary = workers.run(tmp_path / "run", "algorithm.name=scaffold", listeners=[at_round(2, forget)])
    assert [end.failure for end in events_of(tmp_path / "run", events.RoundEnded)] == [
        None,
        "state_reset",
        None,
    ]
    assert any("state epoch 1" in text for text in summary["warnings"])


def test_updates_that_are_not_finite_are_rejected_and_the_model_stays_sound(workers, tmp_path):
    summary = workers.run(
        tmp_path / "run", "training.learning_rate=1e12", "training.weight_decay=1e12", "rounds=1"
    )
    assert summary["causes"]["rejected"]["not_finite"] >= 2
    assert (summary["rounds_failed"], summary["outcomes"]["accepted"]) == (1, 0)
    assert summary["loss"] is not None


def test_a_speed_beyond_the_host_is_untrustworthy_at_once(workers, tmp_path):
    summary = workers.run(tmp_path / "run", "fleet.speed=100000")
    assert summary["fidelity"]["trustworthy"] is False
    assert 0 < summary["fidelity"]["suggested_speed"] < 1000
    assert any(text.startswith("By round 1 ") and "fleet.speed = " in text for text in summary["warnings"])


def test_asking_for_tc_where_there_is_none_is_refused(workers, tmp_path):
    with pytest.raises(ExperimentError, match=r'fleet\.link = "tc" is not available'):
        workers.run(tmp_path / "run", "fleet.link=tc")
    assert summary_of(tmp_path / "run")["status"] == "failed"


def test_metrics_equal_the_summary_and_never_name_a_device(workers, tmp_path):
    metrics = Metrics()
    summary = workers.run(tmp_path / "run", listeners=[metrics])
    value = metrics.registry.get_sample_value
    accepted = {"device_class": "m", "outcome": "accepted", "cause": "none"}
    assert value("fedrig_tasks_total", accepted) == value("fedrig_selected_devices_total") == 12
    assert value("fedrig_rounds_total", {"result": "succeeded"}) == 3
    assert value("fedrig_round_duration_seconds_sum") == pytest.approx(summary["device_time_s"])
    assert value("fedrig_transferred_bytes_total", {"device_class": "m", "direction": "upload"}) == 12 * 2440
    assert (value("fedrig_accuracy_ratio"), value("fedrig_jain_index")) == (
        summary["accuracy"],
        summary["jain"],
    )
    phases = [
        value(f"fedrig_{each}_duration_seconds_sum", {"device_class": "m"})
        for each in (*events.PHASES, "task")
    ]
    assert sum(phases[:3]) == pytest.approx(phases[3])
    families = text_string_to_metric_families(generate_latest(metrics.registry).decode())
    labels = {label for family in families for sample in family.samples for label in sample.labels}
    assert labels == {"device_class", "outcome", "cause", "direction", "result", "le"}


def test_a_pooled_worker_that_dies_skews_nothing(workers, tmp_path):
    kill_soon = threading.Timer(0.3, workers.replace_one).start
    workers.run(
        tmp_path / "run", "algorithm.name=scaffold", "fleet.speed=2", listeners=[at_round(2, kill_soon)]
    )
    assert max(task.attempt for task in events_of(tmp_path / "run", events.TaskEnded)) == 2
    assert_agrees_with_simulator(tmp_path / "run", tmp_path / "sim")


def test_a_live_worker_that_dies_is_the_testbeds_error(workers, tmp_path):
    kill_soon = threading.Timer(0.3, workers.replace_one).start
    summary = workers.run(
        tmp_path / "run", *LIVE, "fleet.speed=1", "rounds=1", listeners=[at_round(1, kill_soon)]
    )
    assert (summary["outcomes"]["lost"], summary["outcomes"]["offline"]) == (1, 0)
    assert summary["fidelity"]["trustworthy"] is False
