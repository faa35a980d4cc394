"""The remedies over gRPC, against the simulator."""

import pytest
from pytest import approx

from fedrig.launch.common import Request
from fedrig_core.record.events import RoundEnded, TaskEnded
from fedrig_server.fleets.deployment import Deployment
from tests.flower.apps import write_app
from tests.runs import (
    SMALL,
    assert_a_free_simulation_agrees,
    assert_agrees_with_simulator,
    events_of,
    interrupt_after,
    serve_with,
    summary_of,
)
from tests.superlink.test_any_grid import Federation

# Three steps: a task takes about 9 s on the quick device, and 30 s on the slow one.
PROFILES = "classes.quick.step_ms.synthetic = 3000\nclasses.slow.step_ms.synthetic = 10000\n"
EXPERIMENT = """
task = "synthetic"
rounds = 3
data = { devices = 2, partition = "natural" }
training = { epochs = 3, batch_size = 1000, max_samples = 5 }
round = { window_s = 4, deadline_s = 60, update_fraction = 0.0 }
population = { scenario = "DH", profiles = ["profiles.toml"], mix = { quick = 0.5, slow = 0.5 } }
fleet = { speed = 20, gpu = false }
"""
both_fleets = pytest.mark.parametrize("fleet", ["fleet.workers=2", "fleet.workers=1"], ids=["live", "pooled"])


@pytest.fixture
def source(tmp_path):
    (tmp_path / "profiles.toml").write_text(PROFILES)
    (tmp_path / "pair.toml").write_text(EXPERIMENT)
    return tmp_path / "pair.toml"


@both_fleets
def test_the_slow_device_is_cut_off_at_the_close(workers, source, tmp_path, fleet):
    rules = (
        "round.select=1",
        "round.over_select=2",
        "round.selection=oort",
        "algorithm.name=scaffold",
        "rounds=2",
    )
    summary = workers.serve(source, tmp_path / "run", fleet, *rules)
    assert summary["causes"] == {"discarded": {"round_closed": 2}}
    assert summary["fidelity"]["tasks_wrongly_lost"] == 0
    tasks = events_of(tmp_path / "run", TaskEnded)
    for ending in events_of(tmp_path / "run", RoundEnded):
        first, cut = sorted(
            (task for task in tasks if task.round == ending.round), key=lambda task: task.outcome
        )
        assert first.loss_rms > 0 and ending.end_s == approx(first.start_s + first.elapsed_s)
        assert cut.elapsed_s == first.elapsed_s == approx(cut.measured.total_s)
        assert (cut.stopped_in, cut.downloaded_bytes, cut.uploaded_bytes) == ("training", 2 * 2440, 0)
    assert_a_free_simulation_agrees(tmp_path / "run", tmp_path / "sim")


def test_work_is_fitted_from_measured_times(workers, source, tmp_path):
    workers.serve(source, tmp_path / "run", "round.fit_work=true", "round.deadline_s=22")
    slow = [task for task in events_of(tmp_path / "run", TaskEnded) if task.device_class == "slow"]
    assert [(task.steps, task.outcome) for task in slow] == [(3, "late"), (1, "accepted"), (1, "accepted")]
    assert_agrees_with_simulator(tmp_path / "run", tmp_path / "sim")


def test_a_run_whose_only_round_finds_too_few_online_still_gets_a_speed(workers, tmp_path):
    rules = (
        "data.devices=12",
        "rounds=1",
        "round.select=12",
        "round.min_select=12",
        "round.adapt_min_select=true",
    )
    summary = workers.run(tmp_path / "run", *rules, "population.scenario=H", "population.trace=lively")
    assert summary["round_failures"] == {"too_few_online": 1}


def run_with_a_stop(workers, source, tmp_path, *settings):
    """Stops after the first round, resumes, and checks the result against the simulator's."""
    folder, deployment = tmp_path / "run", Deployment(control_port=workers.port)

    for listeners, status in ([interrupt_after(1)], 130), ([], 0):
        request = Request(str(source), settings, folder, resume=True)
        assert serve_with(request, deployment, listeners) == status
    assert summary_of(folder)["causes"] == {"discarded": {"run_ended": 1}}
    assert_a_free_simulation_agrees(folder, tmp_path / "free")
    assert_agrees_with_simulator(folder, tmp_path / "replay")
    return [each.diagnostics["mean_staleness"] for each in events_of(folder, RoundEnded)]


@both_fleets
def test_fedbuff_gives_the_simulators_model_across_a_resume(workers, source, tmp_path, fleet):
    """Updates come at 13, 26, 34 and 39 s. The third is two versions old, and is in flight at the stop."""
    settings = fleet, "algorithm.name=fedbuff", "algorithm.buffer=1", "compression.kind=quantised", "rounds=4"
    assert run_with_a_stop(workers, source, tmp_path, *settings) == [0, 0, 2, 1]


@both_fleets
def test_kept_late_updates_give_the_simulators_model_across_a_resume(workers, source, tmp_path, fleet):
    """Rounds close at 17, 31, 45 and 62 s. The slow update comes at 35 s, and is in flight at the stop."""
    settings = fleet, "algorithm.name=scaffold", "round.late_updates=keep", "round.deadline_s=12", "rounds=4"
    assert run_with_a_stop(workers, source, tmp_path, *settings, "round.window_s=5") == [0, 0, 1, 0]


def test_a_flower_apps_replies_are_dated_in_device_time(workers, tmp_path):
    server = """
    class Timing(FedAvg):
        def configure_train(self, *arguments):
            messages = list(super().configure_train(*arguments))
            self.sent = {each.metadata.dst_node_id: each.metadata.created_at for each in messages}
            return messages

        def aggregate_train(self, number, replies):
            seen = {str(each.metadata.src_node_id): each.metadata.created_at for each in replies}
            latencies = {node: at - self.sent[int(node)] for node, at in seen.items()}
            return super().aggregate_train(number, replies)[0], MetricRecord(latencies)

    strategy = Timing(evaluate_metrics_aggr_fn=add_up)
    """
    workers.serve(write_app(tmp_path, server=server), tmp_path / "run", "data.devices=3", "rounds=1")
    (ending,) = events_of(tmp_path / "run", RoundEnded)
    measured = {str(task.device): task.elapsed_s for task in events_of(tmp_path / "run", TaskEnded)}
    assert ending.diagnostics == approx(measured, abs=1e-5)


def test_a_flower_app_closes_on_its_first_update(workers, tmp_path):
    rules = "data.devices=2", "round.select=1", "round.over_select=2", "rounds=2", "fleet.workers=2"
    summary = workers.serve(write_app(tmp_path), tmp_path / "run", *rules)
    assert (summary["outcomes"]["accepted"], summary["causes"]) == (2, {"discarded": {"round_closed": 2}})


def test_a_superlink_takes_the_remedies(tmp_path):
    rules = "round.select=2", "round.over_select=1.5", "round.selection=oort", "round.fit_work=true"
    nodes = Federation(tmp_path, 5, *SMALL, *rules, "population.scenario=DH", "round.deadline_s=60")
    assert nodes.run()["causes"] == {"discarded": {"round_closed": 3}}
    assert_a_free_simulation_agrees(nodes.out, tmp_path / "sim")
