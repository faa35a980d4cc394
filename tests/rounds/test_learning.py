"""Whole simulated runs that really train."""

import pytest
import safetensors.torch
import torch
from torch.nn.utils import parameters_to_vector
from torch.testing import assert_close

from fedrig.launch.common import Request
from fedrig_core.algorithms.fedavg import Update
from fedrig_core.data.prepared import Prepared, Samples, save_prepared
from fedrig_core.learning.training import Job, Trainer
from fedrig_core.tasks import TASKS
from fedrig_core.user_code.lookup import build_algorithm

# Twelve devices of Synthetic's shape, where about half of the rounds fail.
SMALL = (
    *("data.devices=12", "round.select=5", "round.min_select=1", "round.deadline_s=9"),
    *("population.scenario=DH", "rounds=10", "evaluate_every=4", "fleet.gpu=false"),
)


@pytest.fixture(autouse=True)
def _small_data(tmp_path, monkeypatch):
    random = torch.Generator().manual_seed(0)

    def samples(counts):
        x = torch.randn(sum(counts), 60, generator=random)
        return Samples(x.numpy(), x[:, :10].argmax(1).numpy(), torch.tensor([0, *counts]).cumsum(0).numpy())

    monkeypatch.setenv("FEDRIG_DATA", str(tmp_path / "data"))
    folder = tmp_path / "data" / TASKS["synthetic"].folder_name(12)
    save_prepared(folder, Prepared(samples(range(8, 56, 4)), samples([5] * 12)))


def saved_parameters(run):
    tensors = safetensors.torch.load_file(run.folder / "model.safetensors")
    return parameters_to_vector([tensors["weight"], tensors["bias"]])


@pytest.mark.parametrize("name", ["fedavg", "fedprox", "qfedavg", "scaffold", "fedpd", "fedmed"])
def test_the_model_follows_from_the_accepted_tasks_alone(rig, name):
    overrides = (*SMALL, f"algorithm.name={name}", "training.max_samples=45")
    run = rig.run(*overrides, source="synthetic")
    assert {"accepted", "late", "discarded"} <= {task.outcome for task in run.tasks}

    request = Request("synthetic", overrides, rig.folder / "unused")
    federation = request.federation(request.experiment(), networked=False)
    algorithm = build_algorithm(federation.experiment)
    trainer = Trainer(federation.module, federation.experiment)
    model, states = federation.initial_model, {}
    weights = [min(held, 45) for held in range(8, 56, 4)]
    for number in sorted({task.round for task in run.tasks if task.outcome == "accepted"}):
        broadcast, updates = algorithm.broadcast(model, number), []
        for task in (task for task in run.tasks if (task.round, task.outcome) == (number, "accepted")):
            state, shard = states.get(task.device, {}), federation.data.train.shard(task.device)
            problem = algorithm.local_problem(broadcast, state)
            trained = trainer.train(problem, shard, Job(task.device, number, task.steps))
            reply, states[task.device] = algorithm.reply(broadcast, state, trained)
            updates.append(Update(reply, weights[task.device]))
        model = algorithm.aggregate(model, updates, sum(weights))
    assert_close(saved_parameters(run), model.parameters)


def test_evaluation_covers_every_device_and_the_last_round(rig):
    run = rig.run(*SMALL, source="synthetic")
    assert [(each.round, each.evaluated_devices) for each in run.evaluations] == [(4, 12), (8, 12), (10, 12)]
    assert run.evaluations[-1].time_s == run.summary["device_time_s"]


def test_the_seed_alone_decides_the_model(rig):
    first, again, other = (rig.run(*SMALL, f"seed={seed}", source="synthetic") for seed in (1, 1, 2))
    assert first.summary["model_sha256"] == again.summary["model_sha256"] != other.summary["model_sha256"]


def test_updates_that_are_not_finite_are_rejected(rig):
    diverging = "training.learning_rate=1e12", "training.weight_decay=1e12", "training.epochs=3"
    run = rig.run(*SMALL, *diverging, "population.scenario=U", source="synthetic")
    assert set(run.verdicts) == {("rejected", "not_finite")}
    assert run.summary["rounds_failed"] == 10
    assert saved_parameters(run).isfinite().all()
