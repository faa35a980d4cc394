import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from fedrig_core.data.federated import Split
from fedrig_core.learning.training import Job, LocalProblem, Trainer
from fedrig_core.learning.weights import Layout, Weights
from fedrig_server.simulator import batched
from fedrig_server.simulator.chain import find_chain
from tests.algorithms.harness import CASES, DTYPES, check_case, make_experiment, train_in_turn

HELD, STEPS = [1, 7, 10, 23, 40, 12], [3, 2, 1, 9, 7, 4]
MODELS = {
    "logistic": lambda: nn.Sequential(nn.Flatten(), nn.Linear(6, 3)),
    "deep": lambda: nn.Sequential(
        nn.Tanh(), nn.Flatten(), nn.Linear(6, 5), nn.ReLU(inplace=True), nn.Linear(5, 4, bias=False),
        nn.Tanh(), nn.Linear(4, 3), nn.Sigmoid(),
    ),
}  # fmt: skip
TRAININGS = {
    "sgd": {},
    "summed": {"loss_reduction": "sum", "learning_rate": 0.02},
    "decay": {"weight_decay": 0.1},
    "momentum": {"optimizer": "momentum"},
    "nesterov": {"optimizer": "momentum", "nesterov": True},
    "adam": {"optimizer": "adam", "learning_rate": 0.01, "weight_decay": 0.01},
    "full batch": {"batch_size": 10**9, "max_samples": None},
}


def train_stacked(module, experiment, split, problems, jobs):
    chain = find_chain(module, split.x.shape[1:])
    return batched.BatchedTrainer(chain, Layout(module), experiment, split).train(problems, jobs)


def cohort(model, training, corrected, dtype=torch.float32):
    torch.manual_seed(0)
    module, samples = MODELS[model]().to(dtype), sum(HELD)
    x, y = torch.randn(samples, 2, 3, dtype=dtype).numpy(), torch.randint(3, (samples,)).numpy()
    split = Split(x, y, np.cumsum([0, *HELD]), torch.randperm(samples).numpy(), lambda inputs: inputs / 2)
    start = Layout(module).read(module).parameters

    def problem(device):
        if not corrected:
            return LocalProblem(Weights(start))
        own, shift = start + torch.randn_like(start) / 10, torch.randn_like(start) / 10
        return LocalProblem(
            Weights(own), 0.3 if device else 0.1, start, shift if device % 2 else None, True, True
        )

    experiment = make_experiment(training={"batch_size": 5, "max_samples": 18, **TRAININGS[training]})
    jobs = [Job(device, 3, steps) for device, steps in enumerate(STEPS)]
    return module, experiment, split, [problem(job.device) for job in jobs], jobs


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("case", CASES)
def test_vectors_in_a_stack(case, dtype):
    check_case(case, dtype, train_stacked)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 5e-6), (torch.float64, 1e-12)])
@pytest.mark.parametrize("corrected", [False, True])
@pytest.mark.parametrize("training", TRAININGS)
@pytest.mark.parametrize("model", MODELS)
def test_a_stack_agrees_with_the_plain_trainer(model, training, corrected, dtype, tolerance, monkeypatch):
    monkeypatch.setattr(batched, "_GATHERED_VALUES", 200)  # several fetches
    work = cohort(model, training, corrected, dtype)
    for ours, plain in zip(train_stacked(*work), train_in_turn(*work), strict=True):
        torch.testing.assert_close(
            (ours.weights.parameters, ours.loss_before, ours.mean_gradient),
            (plain.weights.parameters, plain.loss_before, plain.mean_gradient),
            rtol=0,
            atol=tolerance,
        )


def test_pixels_are_converted_once_for_all_epochs_to_the_same_result(monkeypatch):
    module, _, split, problems, jobs = cohort("logistic", "sgd", corrected=False)
    experiment = make_experiment(training={"batch_size": 5, "max_samples": 18, "epochs": 3})
    converted = []

    def to_inputs(pixels):
        converted.append(len(pixels))
        return pixels / 255

    pixels = replace(split, x=(abs(split.x) * 50).astype(np.uint8), to_inputs=to_inputs)
    once = train_stacked(module, experiment, pixels, problems, jobs)
    assert len(converted) == 1 and converted[0] <= sum(HELD)
    monkeypatch.setattr(batched, "_KEPT_VALUES", 0)
    each_time = train_stacked(module, experiment, pixels, problems, jobs)
    assert sum(converted[1:]) > sum(HELD)
    assert all(a.weights.parameters.equal(b.weights.parameters) for a, b in zip(once, each_time, strict=True))


def test_one_device_with_bad_data_spoils_no_other():
    work = cohort("deep", "momentum", corrected=True)
    split = work[2]
    split.x[split.rows[split.offsets[1] : split.offsets[2]]] = np.nan
    finite = [bool(each.weights.parameters.isfinite().all()) for each in train_stacked(*work)]
    assert finite == [device != 1 for device in range(len(HELD))]


@pytest.mark.parametrize("training", ["sgd", "adam"])
def test_both_trainers_keep_to_another_processor_until_they_copy_back(training):
    """The meta device stands in for a GPU: it refuses to mix with the CPU, but has no values to give back."""
    module, experiment, split, problems, jobs = cohort("deep", training, corrected=False)
    start, meta = problems[0].start, torch.device("meta")
    problems = [LocalProblem(start, 0.1, start.parameters, start.parameters, False, True)] * len(jobs)
    stacked = batched.BatchedTrainer(find_chain(module, (2, 3)), Layout(module), experiment, split, meta)
    with pytest.raises(NotImplementedError, match="copy out of meta"):
        stacked.train(problems, jobs)
    with (
        pytest.raises(NotImplementedError, match="copy out of meta"),
        pytest.warns(UserWarning, match="meta"),
    ):
        Trainer(copy.deepcopy(module).to(meta), experiment).train(problems[3], split.shard(3), jobs[3])
