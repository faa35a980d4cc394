import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from torch import nn

from fedrig_core.algorithms import ALGORITHMS
from fedrig_core.learning.randomness import CPU
from fedrig_core.learning.training import Trainer
from fedrig_server import tensor_store
from fedrig_server.engine.aggregator import ModelAggregator
from fedrig_server.simulator import cohort, processor
from tests.simulator.runs import DEVICES, run

CHURN = "population.scenario=H", "population.trace=lively", "round.deadline_s=6", "round.update_fraction=0.5"


class Unchained(nn.Linear):
    def forward(self, x):
        return super().forward(x) * 1


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.memory = nn.LSTM(20, 16, 2, batch_first=True, dropout=0.3)
        self.head = nn.Sequential(nn.BatchNorm1d(3), nn.Flatten(), nn.Dropout(), nn.Linear(48, 10))

    def forward(self, x):
        self.kept = self.memory(x.view(-1, 3, 20))[0].detach() if not self.training else None
        values = self.memory(x.view(-1, 3, 20))[0] if self.training else self.kept
        return self.head(nn.functional.dropout(values, 0.1))  # also when it is tested


def wide():
    return nn.Sequential(nn.Linear(60, 2000), nn.ReLU(), nn.Linear(2000, 10))  # several stacks


def settings_for(algorithm):
    everyone = f"round.select={DEVICES}", "algorithm.skip_probability=0.4"
    return f"algorithm.name={algorithm}", *(everyone if ALGORITHMS[algorithm].needs_everyone else CHURN)


@pytest.mark.parametrize("model", [None, wide, Noisy])
def test_one_seed_gives_one_model_on_any_number_of_cores(tmp_path, model):
    def outcome(*overrides, cores):
        torch.manual_seed(cores)
        summary = run(
            tmp_path, "algorithm.name=scaffold", "rounds=2", *overrides, model=model, cores=cores
        ).summary
        return [summary[key] for key in ("model_sha256", "accuracy", "loss", "jain")]

    assert outcome(cores=1) == outcome(cores=2) == outcome(cores=5) != outcome("seed=2", cores=1)


@pytest.mark.parametrize("algorithm", [name for name in ALGORITHMS if name != "fedbuff"])
def test_stacks_and_single_devices_and_the_disk_give_one_model(tmp_path, algorithm, monkeypatch):
    settings = *settings_for(algorithm), "rounds=8"
    stacked, single = (
        run(tmp_path, *settings),
        run(tmp_path, *settings, model=lambda: Unchained(60, 10), cores=2),
    )
    assert stacked.summary["rounds_succeeded"] > 1
    assert "batched" in stacked.events("notice")[0].text
    assert "one by one" in single.events("notice")[0].text
    torch.testing.assert_close(stacked.parameters, single.parameters, rtol=0, atol=1e-5)

    files, aggregate = [], ModelAggregator.aggregate

    def count_files(*arguments):
        files.append(len([*tmp_path.glob("*/work/*/*")]))
        return aggregate(*arguments)

    monkeypatch.setattr(ModelAggregator, "aggregate", count_files)
    monkeypatch.setattr(tensor_store, "MEMORY_BYTES", 4000)
    spilled = run(tmp_path, *settings)
    assert spilled.summary["model_sha256"] == stacked.summary["model_sha256"]
    assert 0 < max(files) <= 4 * DEVICES  # an update, and a pending, a committed and a saved state each


def test_buffers_survive_the_disk(tmp_path, monkeypatch):
    in_memory = run(tmp_path, "rounds=2", model=Noisy)
    monkeypatch.setattr(tensor_store, "MEMORY_BYTES", 0)
    assert run(tmp_path, "rounds=2", model=Noisy).summary["model_sha256"] == in_memory.summary["model_sha256"]


def test_only_updates_that_count_are_trained(tmp_path, monkeypatch):
    jobs, train = [], Trainer.train
    monkeypatch.setattr(Trainer, "train", lambda *args: jobs.append(args[3]) or train(*args))
    done = run(tmp_path, *CHURN, "rounds=8", "round.update_fraction=0.8", model=lambda: Unchained(60, 10))
    assert len(jobs) == done.summary["outcomes"]["accepted"] < len(done.events("task_ended"))


def test_updates_that_diverge_are_rejected(tmp_path):
    summary = run(
        tmp_path, "training.learning_rate=1e12", "training.weight_decay=1e12", "training.epochs=4"
    ).summary
    assert (summary["rounds_succeeded"], summary["causes"]["rejected"]) == (0, {"not_finite": 24})


@pytest.mark.parametrize("algorithm", ["fedavg", "qfedavg", "scaffold", "fedpd_faithful"])
def test_timing_only_gives_the_same_tasks(tmp_path, algorithm):
    def tasks(*overrides):
        events = run(tmp_path, *settings_for(algorithm), "rounds=8", *overrides).events("task_ended")
        return [replace(event, wall_s=0, task_id="") for event in events]

    assert tasks("fleet.timing_only=true") == tasks() != []


def test_timing_only_needs_no_data(tmp_path):
    summary = run(tmp_path, "fleet.timing_only=true", preset="mnist").summary
    assert (summary["rounds_succeeded"], summary["accuracy"], summary["model_sha256"]) == (4, None, None)
    assert len([*tmp_path.iterdir()]) == 1


def test_a_gpu_is_used_and_named_unless_turned_off(tmp_path, monkeypatch):
    asked, build = [], cohort.CohortTrainer.__init__
    monkeypatch.setattr(
        cohort.CohortTrainer, "__init__", lambda *args: asked.append(args[2].type) or build(*args[:2], CPU)
    )
    monkeypatch.setattr(processor, "gpu_problem", lambda federation, gpu: None)
    for name, value in {"is_available": True, "current_device": 0, "get_device_name": "Stand-in"}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    assert "GPU (Stand-in" in run(tmp_path, "fleet.gpu=true").events("notice")[0].text
    assert "GPU" not in run(tmp_path).events("notice")[0].text
    assert asked == ["cuda", "cpu"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine whose GPU is only pretended")
def test_a_gpu_that_fails_a_trial_step_is_left_aside_with_a_warning(tmp_path, monkeypatch):
    def move(module, processor):
        if processor.type == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available\nSearch for it")
        return module

    monkeypatch.setattr(nn.Module, "to", move)
    for name, value in {"is_available": True, "current_device": 0}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    summary = run(tmp_path, "fleet.gpu=true").summary
    assert any("failed there (RuntimeError: CUDA error: no kernel" in each for each in summary["warnings"])
    assert summary["model_sha256"] == run(tmp_path).summary["model_sha256"]


def test_the_simulator_loads_neither_the_compiler_nor_the_network(tmp_path):
    script = (
        "import sys, pathlib; from tests.simulator.runs import run; import fedrig.launch.simulated\n"
        "folder = pathlib.Path(sys.argv[1]); run(folder)\n"
        "run(folder, 'fleet.timing_only=true', preset='mnist')\n"
        "print(sorted({'torch._dynamo', 'flwr', 'grpc', 'docker'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True).strip() == "[]"
