"""The noise multiplier that a run states, against the noise that Flower's strategies really add."""

import csv
import logging
import re
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.common import Code, FitRes, Status, ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import strategy as older
from flwr.serverapp import strategy as current

from fedrig.launch.common import Request
from fedrig.launch.simulated import run_simulated
from fedrig_core.draws import seeded
from fedrig_core.net import flower_internals
from fedrig_core.record import flower_warnings
from fedrig_core.record.events import RoundEnded, TaskEnded
from fedrig_server.flower.nodes import Nodes
from fedrig_server.flower.privacy import NoiseAudit
from tests.runs import FEDRIG, events_of, summary_of

# The model starts at zero and has no gradient, so every update is exactly zero and the result is the noise.
TASK = """
import torch, fedrig

def model():
    layer = torch.nn.Linear(5000, 2, bias=False)
    torch.nn.init.zeros_(layer.weight)
    return {}

def data():
    return {{f"d{{i}}": (torch.zeros(n, 5000), torch.arange(n) % 2) for i, n in enumerate({})}}

task = fedrig.Task(model=model, data=data)
"""
EXPERIMENT = """
task = "task.py"
rounds = 1
fleet.cores = 1
flower.strategy = "DifferentialPrivacyServerSideFixedClipping"
flower.options = { noise_multiplier = 1.0, clipping_norm = 1.0 }
"""
LOSE_HALF = (
    "training.epochs=2",
    "population.stragglers=0.5",
    "round.deadline_s=60",
    "round.update_fraction=0.5",
)


def simulate(folder, sizes, *overrides, model="layer"):
    (folder / "task.py").write_text(TASK.format(model, sizes))
    (folder / "private.toml").write_text(EXPERIMENT)
    assert run_simulated(Request(str(folder / "private.toml"), overrides, folder / "run"), port=None) == 0
    return folder / "run"


def stated_by(run):
    return [end.diagnostics["true_noise_multiplier"] for end in events_of(run, RoundEnded)]


@pytest.mark.parametrize(
    ("sizes", "overrides", "said"),
    [
        ([10] * 10, (), None),
        ([10] * 9 + [210], ("algorithm.weighting=uniform",), None),
        ([10] * 9 + [210], (), "is 0.14, where 1 was asked for"),
        ([10] * 10, LOSE_HALF, "is 0.5, where 1 was asked for"),
        ([10] * 10, ("flower.options.num_sampled_clients=5",), "is 2, where 1 was asked for"),
    ],
)
def test_the_stated_multiplier_is_the_measured_one(tmp_path, capsys, sizes, overrides, said):
    run = simulate(tmp_path, sizes, *overrides)
    weights = [
        task.samples if said else 1 for task in events_of(run, TaskEnded) if task.outcome == "accepted"
    ]
    noise = safetensors.torch.load_file(run / "model.safetensors")["weight"].std().item()
    assert stated_by(run) == [pytest.approx(noise * sum(weights) / max(weights), rel=0.03)]
    warnings = [text for text in summary_of(run)["warnings"] if "noise multiplier" in text]
    assert [said in text for text in warnings] == [True] * bool(said)
    assert all(text in " ".join(capsys.readouterr().out.split()) for text in warnings)


def test_the_last_warning_holds_the_lowest_multiplier_and_flowers_own_comes_once(tmp_path):
    fewer = "rounds=12", "round.select=3", "flower.options.num_sampled_clients=4"
    run = simulate(tmp_path, [160, 80, 40, 20, 10, 10, 10, 10], *fewer)
    stated, warnings = stated_by(run), summary_of(run)["warnings"]
    assert min(stated) < stated[0]
    assert f"falls to {round(min(stated), 2)}," in [text for text in warnings if "multiplier" in text][-1]
    assert sum(text.startswith("Flower: The number of clients returning") for text in warnings) == 1


def test_a_sweep_and_its_report_state_the_true_multiplier(tmp_path):
    (tmp_path / "task.py").write_text(TASK.format("layer", [10] * 9 + [210]))
    (tmp_path / "private.toml").write_text(EXPERIMENT)
    (tmp_path / "study.toml").write_text(
        'experiments = "private.toml"\nscenarios = ["U"]\nseeds = [1]\n'
        'factors = { algorithm.weighting = ["uniform"], flower.options.num_sampled_clients = [20] }'
    )
    command = *FEDRIG, "sweep", "study.toml", "--jobs=1", "--out=study"
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    for shown in (" ".join(done.stdout.split()), (tmp_path / "study" / "report.html").read_text()):
        assert re.search("In 2 of 3 runs the true noise multiplier .* The lowest is 0.071,", shown)
        assert shown.count("Flower: The number of clients returning") == 1
    with (tmp_path / "study" / "exports" / "runs.csv").open(encoding="utf-8-sig") as file:
        stated = sorted(float(row["true_noise_multiplier"]) for row in csv.DictReader(file))
    assert stated == pytest.approx([1 / 14, 1 / 7, 1])


def test_a_warning_from_a_strategys_constructor_reaches_the_summary(tmp_path):
    options = "flower.options={noise_multiplier = 1.0, clipped_count_stddev = 0.51}"
    (tmp_path / "task.py").write_text(TASK.format("layer", [10] * 4))
    adaptive = EXPERIMENT.replace("Fixed", "Adaptive").replace(", clipping_norm = 1.0", "")
    (tmp_path / "private.toml").write_text(adaptive)
    assert run_simulated(Request(str(tmp_path / "private.toml"), [options], tmp_path / "run"), port=None) == 0
    assert any("A significant amount of noise" in text for text in summary_of(tmp_path / "run")["warnings"])


def test_buffers_that_get_no_noise_are_named(tmp_path):
    run = simulate(tmp_path, [20] * 2, model="torch.nn.Sequential(layer, torch.nn.BatchNorm1d(2))")
    assert any("Buffers such as '1.running_var'" in text for text in summary_of(run)["warnings"])


def aggregate_zeros(strategy, weights):
    """One round of Flower's own code, in which no update moves the model."""
    zeros, bits = [np.zeros(20_000)], {"norm_bit": 0, "dpfedavg_norm_bit": 0}
    if isinstance(strategy, older.Strategy):
        strategy.current_round_params, fine = zeros, Status(Code.OK, "")
        results = [(SimpleNamespace(), FitRes(fine, ndarrays_to_parameters(zeros), n, bits)) for n in weights]
        return parameters_to_ndarrays(strategy.aggregate_fit(1, results, [])[0])[0]
    flower_internals.become_server()
    tasks = strategy.configure_train(1, ArrayRecord(zeros), ConfigRecord(), Nodes(range(len(weights)), None))
    contents = ({"a": ArrayRecord(zeros), "m": MetricRecord({"num-examples": n, **bits})} for n in weights)
    replies = [Message(RecordDict(each), reply_to=task) for each, task in zip(contents, tasks, strict=True)]
    return strategy.aggregate_train(1, replies)[0].to_numpy_ndarrays()[0]


@pytest.mark.parametrize(
    ("module", "name"),
    [(module, name) for module in (current, older) for name in module.__all__ if name[:2] in ("Di", "DP")],
)
def test_every_wrapper_of_flowers_is_audited(module, name):
    is_adaptive, weights, warnings = "Adaptive" in name, [10, 10, 20, 60], []
    norm = {} if is_adaptive else {"clip_norm" if name.startswith("DP") else "clipping_norm": 2.0}
    strategy = getattr(module, name)(module.FedAvg(), noise_multiplier=1.5, num_sampled_clients=40, **norm)
    audit = NoiseAudit(strategy, warnings.append)
    clipped_to = audit.clipping_norm
    with seeded(0), flower_internals.zero_updates_clippable():
        noise = aggregate_zeros(strategy, weights).std()
    measured = noise / clipped_to / (0.25 if name.startswith("DP") else 0.6)
    if is_adaptive:  # the count of clipped updates has noise of 40 / 20, and moves by a half
        measured = (measured**-2 + 4**-2) ** -0.5
    assert audit.check(1, weights, clipped_to) == {"true_noise_multiplier": pytest.approx(measured, rel=0.02)}
    assert len(warnings) == 1 and "where 1.5 was asked for" in warnings[0]


@pytest.mark.parametrize(
    ("inner", "norm", "said"),
    [(current.FedMedian, 1.0, "unknown.* FedMedian"), (current.FedAvg, 3.0, "norm of 3, above the clipping")],
)
def test_no_multiplier_is_stated_where_none_is_known(inner, norm, said):
    warnings = []
    audit = NoiseAudit(current.DifferentialPrivacyClientSideFixedClipping(inner(), 1, 1, 2), warnings.append)
    assert [audit.check(number, [1, 1], 1.0, norm) for number in (1, 2)] == [{}, {}]
    assert len(warnings) == 1 and re.search(said, warnings[0])


def test_flowers_warnings_are_bounded_and_only_diverted_inside_the_block(caplog):
    log, heard = logging.getLogger("flwr"), []
    with flower_warnings.diverted(heard.append):
        for count in range(1, 100):
            log.warning("%d of\n%s", count, "apples")
            log.error("%s %s", "x" * count, "y" * 10_000)
    log.warning("later")
    assert heard[0] == "1 of apples" and "left out" in heard[-1]
    assert len(heard) == flower_warnings.MAX_WARNINGS + 1 and max(map(len, heard)) == 500
    assert caplog.messages == ["later"]
