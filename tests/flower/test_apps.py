"""Unmodified Flower apps, on worker processes."""

import json
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil
import pytest
import safetensors.torch
import torch

from fedrig_core.errors import FedrigError, InputError
from fedrig_core.record.events import RoundEnded, TaskEnded
from tests.flower.apps import write_app
from tests.runs import events_of, summary_of

EXAMPLE = Path(__file__).parents[2] / "examples" / "flower_app"
WITHOUT_FORK = [
    *(sys.executable, "-c"),
    "from fedrig_client import hosting; hosting.START_METHOD = 'spawn'; from fedrig.cli import main; main()",
]


def model_of(run):
    return safetensors.torch.load_file(run / "model.safetensors")


def visits_of(run):
    return json.loads((run / "outputs" / "visits.json").read_text())


def endings_of(run):
    return [(task.outcome, task.cause) for task in events_of(run, TaskEnded)]


def following(folder, *rows):
    (folder / "trace.csv").write_text(
        "\n".join(["device,start_s,end_s", *(rows or ["0,0,9000", "1,0,9000"])])
    )
    return "population.scenario=BH", f"population.trace={folder / 'trace.csv'}"


def test_the_example_learns_in_a_pool_with_its_own_fedadam(workers, tmp_path):
    run = tmp_path / "run"
    few = "data.devices=8", "round.select=4", "rounds=4", "evaluate_every=4", "round.update_fraction=0"
    # Whatever the machine, a low-end device is late and no other is.
    sure = "flower.slowdown={le = 5000, m = 10, he = 5}", "round.deadline_s=30", "fleet.speed=10"
    summary = workers.serve(EXAMPLE / "experiment.toml", run, *few, *sure)
    assert (summary["fleet"], summary["algorithm"]) == ("pooled", "FedAdam")
    assert summary["accuracy"] > 0.6 and summary["jain"] > 0.8 and summary["metrics"]["server_accuracy"] > 0.6

    tasks = events_of(run, TaskEnded)
    assert {task.device_class for task in tasks if task.outcome == "late"} == {"le"}
    assert all(task.samples == 300 + 100 * (task.device % 3) for task in tasks if task.outcome == "accepted")
    assert summary["metrics"]["visits"] == pytest.approx(summary["outcomes"]["accepted"] / 8)

    saved, own = model_of(run), torch.load(run / "outputs" / "final_model.pt")
    assert saved.keys() == own.keys() and all(torch.equal(saved[name], own[name]) for name in own)
    assert {value.dtype for value in saved.values()} == {torch.float32}
    sizes = {task.downloaded_bytes for task in tasks if task.outcome == "accepted"}
    assert sizes == {sum(value.nbytes for value in saved.values())}
    assert (run / "inputs/flower_app/rings/task.py").read_bytes() == (EXAMPLE / "rings/task.py").read_bytes()
    assert not (EXAMPLE / "final_model.pt").exists() and "rings" not in sys.modules


def test_the_example_repeats_exactly_with_krum_live_and_pooled(workers, tmp_path):
    krum = "data.devices=2", "round.select=2", "rounds=2", "population.scenario=U", "flower.strategy=krum"
    short = "round.window_s=1", "flower.slowdown.m=3", "flower.config.local-epochs=2", "fleet.speed=2"
    live = workers.serve(EXAMPLE / "experiment.toml", tmp_path / "live", *krum, *short)
    pooled = workers.serve(tmp_path / "live" / "experiment.toml", tmp_path / "pooled", "fleet.workers=1")
    assert (live["fleet"], pooled["fleet"], live["algorithm"]) == ("live", "pooled", "Krum")
    assert live["metrics"]["visits"] == 2
    assert live["model_sha256"] == pooled["model_sha256"]


@pytest.fixture(scope="module")
def mixed(workers):
    """One of the two has no fork, as on macOS and Windows."""
    workers.replace_one(WITHOUT_FORK)
    workers.replace_one()  # the run on one worker has turned the other away for a while
    return workers


def test_training_lasts_the_slowdown_times_the_cpu_time_and_scores_follow_the_replies(mixed, tmp_path):
    bulk = 'spin(0.05 * device); content["bulk"] = ConfigRecord({"blob": bytes(5_000_000 * device)})'
    link = "[links.fast]\ndownlink_mbps = 80\nuplink_mbps = 80\n"
    (tmp_path / "p.toml").write_text(link + "[classes.m]\nstep_ms.femnist = 1\nmemory_mb = 1\n")
    own = f"population.profiles={tmp_path / 'p.toml'}", "population.uniform_link=fast", "fleet.speed=2"
    summary = mixed.serve(write_app(tmp_path, bulk), run := tmp_path / "run", *own)
    for task in events_of(run, TaskEnded):
        assert task.intended.training_s == pytest.approx(10 * (0.02 + 0.05 * task.device), abs=0.15)
        assert task.measured.training_s > 0.9 * task.intended.training_s - 0.1
        # Bulk outside the arrays is beyond gRPC's 4 MB cap, and crosses the link like the rest.
        assert task.uploaded_bytes == pytest.approx(4000 + 5e6 * task.device, abs=1000)
        assert task.intended.upload_s == pytest.approx(task.uploaded_bytes / 1e7)
    assert model_of(run)["0"].unique().tolist() == [3.0]
    assert (summary["accuracy"], summary["weighted_accuracy"]) == (0.75, 0.625)
    assert (summary["jain"], summary["loss"]) == (pytest.approx(0.9), None)
    assert any("The memory limit of m is not enforced" in text for text in summary["warnings"])


def test_late_work_is_killed_and_leaves_no_state(mixed, tmp_path):
    endless = """
        if round_number == 2:
            open(f"pid-{device}", "w").write(str(os.getpid()))
            spin(1e9)
    """
    rules = *following(tmp_path), "round.deadline_s=8", "rounds=3", "fleet.speed=5"
    mixed.serve(write_app(tmp_path, endless), run := tmp_path / "run", *rules)
    assert endings_of(run) == [("accepted", None)] * 2 + [("late", "training")] * 2 + [("accepted", None)] * 2
    assert visits_of(run) == [[1, 1], [1, 1], [2, 2]]
    assert not any(psutil.pid_exists(int((run / "outputs" / f"pid-{each}").read_text())) for each in (0, 1))


def test_an_outage_stops_the_apps_process(mixed, tmp_path):
    ticking = """
        for _ in range(250 * (round_number == 2)):
            print(time.time(), file=open(f"ticks-{device}", "a"))
            time.sleep(0.01)
    """
    # Round 1 finds nobody. Round 2 starts at 2 s, and a second later device 1 leaves for two.
    trace = following(tmp_path, "0,1.5,9000", "1,1.5,3", "1,5,9000")
    rules = *trace, "round.deadline_s=60", "fleet.speed=1"
    mixed.serve(write_app(tmp_path, ticking), run := tmp_path / "run", *rules)
    ticks = np.loadtxt(run / "outputs" / "ticks-1")
    assert len(ticks) == 250
    assert max(after - before for before, after in pairwise(ticks)) > 1.2


def test_a_failing_app_costs_one_update_and_no_worker(mixed, tmp_path):
    faults = """
        if device == 1 and round_number == 2:
            raise KeyError("oops")
        if device == 1 and round_number == 3:
            os._exit(3)
        if device == 1 and round_number == 4:
            model[0] = np.nan
    """
    summary = mixed.serve(write_app(tmp_path, faults), run := tmp_path / "run", "rounds=4", "fleet.speed=10")
    assert endings_of(run)[3::2] == [("rejected", "error"), ("rejected", "error"), ("rejected", "not_finite")]
    assert model_of(run)["0"].unique().tolist() == [4.5]
    assert any("KeyError: 'oops' (probe_client.py, line 21)" in text for text in summary["warnings"])
    assert not summary["fidelity"]["lost_workers"]


@pytest.mark.parametrize("stage", ["training", "evaluation"])
def test_an_app_that_ends_up_failing_everywhere_fails_the_run(mixed, tmp_path, stage):
    fault = f"assert {stage == 'evaluation'} or round_number < 2, 'oops'"
    experiment, client = write_app(tmp_path, fault), tmp_path / "app" / "probe_client.py"
    if stage == "evaluation":
        head = "def evaluate(message, context):\n"
        client.write_text(client.read_text().replace(head, f"{head}    assert False, 'oops'\n"))
    with pytest.raises(FedrigError, match=rf"last {stage}: AssertionError: oops \(probe_client.py, line"):
        mixed.serve(experiment, run := tmp_path / "run", "rounds=2", "fleet.speed=10")
    assert summary_of(run)["status"] == "failed" and (run / "model.safetensors").exists()


def test_an_app_that_recovers_and_cannot_evaluate_finishes(mixed, tmp_path):
    experiment = write_app(tmp_path, "assert round_number != 2")
    client = tmp_path / "app" / "probe_client.py"
    client.write_text(client.read_text().replace("@app.evaluate()", ""))
    summary = mixed.serve(experiment, tmp_path / "run", "rounds=3", "fleet.speed=10")
    assert (summary["status"], summary["rounds_succeeded"]) == ("finished", 2)


def test_a_strategy_that_would_wait_or_declines_fails_the_round(mixed, tmp_path):
    choosy = """
        aggregate = strategy.aggregate_train
        strategy.aggregate_train = lambda number, replies: aggregate(number, replies if number > 2 else [])
    """
    rules = *following(tmp_path, "0,0,9000", "1,1.5,9000"), "round.deadline_s=60", "rounds=3"
    mixed.serve(write_app(tmp_path, server=choosy), run := tmp_path / "run", *rules, "fleet.speed=5")
    assert [end.failure for end in events_of(run, RoundEnded)] == ["too_few_online", "too_few_updates", None]
    assert [outcome for outcome, _ in endings_of(run)] == ["discarded"] * 2 + ["accepted"] * 2


def test_a_privacy_wrapper_clips_and_only_sampled_devices_count(mixed, tmp_path):
    sampling = """
        strategy.fraction_train = 0.5
        assert len(grid.send_and_receive([Message(RecordDict(), 3, "evaluate")])) == 1
    """
    wrapper = "flower.strategy=DifferentialPrivacyServerSideFixedClipping"
    options = "flower.options={noise_multiplier = 0, clipping_norm = 2, num_sampled_clients = 2}"
    run = tmp_path / "run"
    summary = mixed.serve(write_app(tmp_path, server=sampling), run, "data.devices=4", wrapper, options)
    assert summary["outcomes"]["accepted"] == 4 == sum(visits_of(run)[-1])
    assert model_of(run)["0"].norm() == pytest.approx(4, rel=1e-4)


def test_an_apps_own_privacy_is_audited_and_flowers_warnings_reach_the_summary(mixed, tmp_path):
    private = """
        strategy.weighted_by_key = "rows"
        strategy.fraction_evaluate = 0
        strategy = DifferentialPrivacyServerSideFixedClipping(strategy, 1.0, 2.0, 4)
    """
    unequal = """
        from flwr.common import log
        log(30, "Device %d is hot", device)
        content["arrays"] = message.content["arrays"]
        content["metrics"] = MetricRecord({"rows": 1 + 2 * device})
        return Message(content, reply_to=message)
    """
    run = tmp_path / "run"
    summary = mixed.serve(write_app(tmp_path, unequal, private), run, "rounds=1", "fleet.speed=10")
    (stated,) = [end.diagnostics["true_noise_multiplier"] for end in events_of(run, RoundEnded)]
    assert stated == pytest.approx(1 / 3)
    assert model_of(run)["0"].std().item() / (2 * 0.75) == pytest.approx(stated, rel=0.07)
    for said in ("multiplier is 0.33, where 1 was", "Flower: The number of clients returning", "is hot"):
        assert sum(said in text for text in summary["warnings"]) == 1


def test_replies_that_would_spoil_the_mean_are_kept_out_of_it(mixed, tmp_path):
    odd = """
        rows = {2: 0, 3: -1 if device == 0 else 10}.get(round_number, 10)
        model = np.full(1, 9, np.float32) if (round_number, device) == (1, 0) else model
        content["arrays"], content["metrics"] = ArrayRecord([model]), MetricRecord({"num-examples": rows})
        return Message(content, reply_to=message)
    """
    experiment = write_app(tmp_path, odd, "strategy = FedAvg()")
    client = tmp_path / "app" / "probe_client.py"
    client.write_text(client.read_text().replace("1 + 2 * device", "0"))  # nobody has test data
    summary = mixed.serve(experiment, run := tmp_path / "run", "rounds=3", "fleet.speed=10")
    assert endings_of(run)[::4] == [("rejected", "wrong_shape"), ("rejected", "malformed")]
    assert [end.failure for end in events_of(run, RoundEnded)] == [None, "too_few_updates", None]
    assert model_of(run)["0"].unique().tolist() == [4.0]
    assert summary["accuracy"] is None and any("have no scores" in text for text in summary["warnings"])
    for said in ("'0' is (1,), not (1000,)", "training reply states 'num-examples' = 0", "examples' = -1"):
        assert sum(said in text for text in summary["warnings"]) == 1


def test_a_numpy_client_with_a_server_fn(mixed, tmp_path):
    experiment = write_app(tmp_path)
    (tmp_path / "app" / "probe_client.py").write_text("""
import numpy as np
from flwr.client import ClientApp, NumPyClient

class Client(NumPyClient):
    def __init__(self, device): self.device = device
    def get_parameters(self, config): return [np.ones(3, np.float32)]
    def fit(self, model, config): return [model[0] + config["step"] * self.device], 1 + 2 * self.device, {}
    def evaluate(self, model, config): return float(model[0][0]), 5, {"accuracy": 0.5 * self.device}

app = ClientApp(lambda context: Client(context.node_config["partition-id"]).to_client())
""")
    (tmp_path / "app" / "probe_server.py").write_text("""
from flwr.server import ServerApp, ServerAppComponents, ServerConfig
from flwr.server.strategy import FedAvg

strategy = FedAvg(on_fit_config_fn=lambda number: {"step": number})
app = ServerApp(server_fn=lambda context: ServerAppComponents(strategy=strategy, config=ServerConfig(2)))
""")
    summary = mixed.serve(experiment, run := tmp_path / "run", "fleet.speed=5")
    assert model_of(run)["0"].tolist() == [1 + 0.75 + 1.5] * 3
    assert (summary["algorithm"], summary["accuracy"], summary["loss"]) == ("FedAvg", 0.25, 3.25)
    assert [task.samples for task in events_of(run, TaskEnded)] == [1, 3, 1, 3]


@pytest.mark.parametrize(
    ("client", "server", "said"),
    [
        ("", 'grid.send_and_receive([Message(RecordDict(), 0, "train")])', "a round loop of its own"),
        ("", "return", "ended without calling a strategy's start"),
        ("", "1 / 0", r"the ServerApp failed: ZeroDivisionError: .* \(probe_server.py, line 16\)"),
        ("", "strategy.min_train_nodes = 3", "trains nobody when it is given round.select = 2"),
        ("open('absent.csv')", "", r"trial task as device .: FileNotFoundError: .*probe_client.py, line 19"),
    ],
)
def test_an_app_that_cannot_be_run_says_why(mixed, tmp_path, client, server, said):
    before = Path.cwd(), list(sys.path)
    with pytest.raises(InputError, match=said):
        mixed.serve(write_app(tmp_path, client, server), tmp_path / "run")
    assert summary_of(tmp_path / "run")["status"] == "failed"
    assert (Path.cwd(), sys.path) == before
