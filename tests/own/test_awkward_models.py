"""Any model trains and scores as in a plain PyTorch loop, in the simulator and through a worker's code."""

import random
import runpy
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional

from fedrig.launch.common import Request
from fedrig.launch.simulated import run_simulated
from fedrig_core import seeds
from fedrig_core.learning.training import Job, sample_order
from fedrig_core.loading.files import load_experiment
from fedrig_server import assembly, federation
from tests.fleets.in_process import run_in_process
from tests.runs import summary_of

pytestmark = pytest.mark.filterwarnings("ignore")  # several of these models use what PyTorch deprecates

TASK_FILE = Path(__file__).with_name("awkward_models.py")
TASKS = runpy.run_path(str(TASK_FILE))["TASKS"]
SETTINGS = (
    "rounds=2", "evaluate_every=1", "training.epochs=2", "training.learning_rate=0.05",
    "training.weight_decay=0.01", "fleet.gpu=false",
)  # fmt: skip
FLEETS = {"simulator": lambda request: run_simulated(request, port=None), "worker": run_in_process}
OPTIMIZERS = {
    "momentum": lambda parameters: torch.optim.SGD(parameters, 0.05, momentum=0.9, weight_decay=0.01),
    "adam": lambda parameters: torch.optim.Adam(parameters, 0.05, weight_decay=0.01),
}
TRAININGS = [
    *((name, "momentum") for name in TASKS),
    ("LayerUsedByFullBatches", "adam"),
    ("UnusedLayer", "adam"),
]


def tensors_of(model):
    return {
        name: value.clone()
        for name, value in model.state_dict().items()
        if torch.is_tensor(value) and not value.is_sparse
    }


def model_with(task, state):
    model = task.model()
    model.load_state_dict({name: value.clone() for name, value in state.items()}, strict=False)
    return model


def train_plainly(task, state, samples, experiment, job):
    """Of fedrig it takes only the seed and the order of the samples."""
    (inputs, targets), model = samples, model_with(task, state)
    optimizer = OPTIMIZERS[experiment.training.optimizer](model.parameters())
    seed = seeds.draw_bits(experiment.seed, "model in training", job.round_number, job.device)
    torch.manual_seed(seed), random.seed(seed), np.random.seed(seed % 2**32)
    model.train()
    for order in sample_order(experiment, job, len(inputs)):
        for rows in torch.from_numpy(order).split(10):
            optimizer.zero_grad()
            outputs = model(inputs[rows])
            (task.loss or functional.cross_entropy)(torch.atleast_2d(outputs), targets[rows]).backward()
            optimizer.step()
    return tensors_of(model)


@torch.no_grad()
def score_plainly(task, state):
    outputs, targets = [], [own for _, own in task.test_data().values()]
    for inputs, _ in task.test_data().values():
        (model := model_with(task, state)).eval()
        outputs.append(model(inputs).float())
    loss = (task.loss or functional.cross_entropy)(torch.cat(outputs), torch.cat(targets))
    if targets[0].ndim > 1:
        return float(loss), None
    return float(loss), np.mean(
        [(a.argmax(1) == b).float().mean() for a, b in zip(outputs, targets, strict=True)]
    )


@cache
def plain_fedavg(name, optimizer):
    task, state = TASKS[name], tensors_of(TASKS[name].model())
    experiment = load_experiment("synthetic", (*SETTINGS, f"training.optimizer={optimizer}"))
    sizes = [len(inputs) for inputs, _ in task.data().values()]
    for round_number in (1, 2):
        states = [
            train_plainly(
                task, state, own, experiment, Job(device, round_number, 2 * -(-sizes[device] // 10))
            )
            for device, own in enumerate(task.data().values())
        ]
        state = {
            key: sum(each[key] * size for each, size in zip(states, sizes, strict=True)) / sum(sizes)
            if value.is_floating_point() or value.is_complex()
            else max(each[key] for each in states)
            for key, value in state.items()
        }
    return state, *score_plainly(task, state)


def test_there_are_many():
    assert len(TASKS) >= 55


@pytest.mark.parametrize("fleet", FLEETS)
@pytest.mark.parametrize(("name", "optimizer"), TRAININGS)
def test_a_model_trains_and_scores_as_in_plain_pytorch(tmp_path, monkeypatch, name, optimizer, fleet):
    for module in (assembly, federation):
        monkeypatch.setattr(module, "usable_cores", lambda limit: 3)
    shutil.copy(TASK_FILE, tmp_path / "task.py")
    (tmp_path / "experiment.toml").write_text(f'task = "task.py:{name}_task"')
    overrides, out = (*SETTINGS, f"training.optimizer={optimizer}"), tmp_path / "run"
    assert FLEETS[fleet](Request(str(tmp_path / "experiment.toml"), overrides, out)) == 0
    state, loss, accuracy = plain_fedavg(name, optimizer)
    summary, tolerance = summary_of(out), 1e-2 if name == "Autocast" else 2e-5
    warnings = [text for text in summary["warnings"] if not text.startswith("fleet.gpu has no effect")]
    assert (summary["outcomes"]["accepted"], warnings) == (6, [])
    torch.testing.assert_close(load_file(out / "model.safetensors"), state, rtol=tolerance, atol=tolerance)
    assert summary["loss"] == pytest.approx(loss, rel=tolerance)
    assert summary["accuracy"] == pytest.approx(accuracy, abs=max(tolerance, 1e-3))
