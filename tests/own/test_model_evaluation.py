"""A user's model gets the test scores that plain PyTorch gives it on all the test data."""

import runpy

import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional

from tests.own.three_devices import notices_of, on_both_fleets

BATCH_STATISTICS = """
def readings(offset, seed):
    labels, noise = np.arange(40) % 2, np.random.default_rng(seed).normal(size=40)
    return (offset + 2.0 * labels + 0.1 * noise)[:, None].astype("float32"), labels

model = lambda: nn.Sequential(nn.BatchNorm1d(1, track_running_stats=False), nn.Linear(1, 2))
data = lambda: dict(a=readings(0, 1), b=readings(50, 2))
test_data = lambda: dict(a=readings(0, 3), b=readings(50, 4))
"""
CLASS_WEIGHTS = """
def Net():
    layer = nn.Linear(1, 2)
    layer.weight.data.zero_()
    layer.bias.data = torch.tensor([2.0, 0.0])
    return layer

def samples(count):
    return {name: (np.zeros((count, 1), "float32"), np.full(count, label)) for label, name in enumerate("ab")}

data, test_data = lambda: samples(4), lambda: samples(SIZE)
more["loss"] = nn.CrossEntropyLoss(weight=torch.tensor([1.0, 9.0]))
"""


@on_both_fleets
def test_devices_do_not_share_the_statistics_of_a_test_batch(run, fleet):
    settings = "rounds=10", "training.learning_rate=0.5", "training.batch_size=40", "training.epochs=1"
    assert run(BATCH_STATISTICS, *settings, fleet=fleet)["accuracy"] == 1


@pytest.mark.parametrize(
    "scale",
    [
        "x[:, 0].max()",
        "x[:, 0].max().item()",
        "1 + ((x[:, :1] < 0).cumsum(0) > 2) * (x[:, :1] < 0)",
    ],
)
def test_a_model_that_mixes_only_some_samples_is_tested_on_each_device_apart(run, tmp_path, scale):
    mixing = f"""
class Net(Base):
    def forward(self, x):
        return super().forward(x) * ({scale})

def marked(mark, seed):
    inputs, labels = points(2 if seed == 3 else 6, seed)
    inputs[:, 0] = mark
    return inputs, labels

test_data = lambda: dict(a=marked(2, 1), b=marked(-1, 3), c=marked(-1, 2), d=marked(2, 4))
data = lambda: dict(a=points(9, 1), b=points(9, 2), c=points(9, 3), d=points(9, 4))
"""
    summary, task = run(mixing), runpy.run_path(tmp_path / "task.py")["task"]
    (model := task.model()).load_state_dict(load_file(tmp_path / "run/model.safetensors"))
    inputs, labels = ([*map(torch.tensor, each)] for each in zip(*task.test_data().values(), strict=True))
    loss = functional.cross_entropy(torch.cat([*map(model, inputs)]), torch.cat(labels))
    assert summary["loss"] == pytest.approx(loss.item())


@pytest.mark.parametrize("size", [2500, 5000])
def test_a_weighted_test_loss_is_that_of_all_the_samples(run, size):
    summary = run(CLASS_WEIGHTS.replace("SIZE", str(size)), "rounds=1", "training.learning_rate=1e-9")
    assert summary["loss"] == pytest.approx((0.1269 + 9 * 2.1269) / 10, abs=1e-4)


def test_outputs_whose_length_goes_by_the_batch_have_the_loss_of_all_the_steps(run, tmp_path):
    tagger = """
def tagged(counts):
    lengths = torch.tensor(counts)[:, None]
    inputs = (torch.arange(4) < lengths) * (1 + torch.arange(4.0))
    return inputs, torch.where(inputs > 0, (torch.arange(4) + lengths) % 3, -100)

data = test_data = lambda: dict(a=tagged([1, 1, 2]), b=tagged([4, 3, 4, 1]), c=tagged([2]))
more["loss"] = lambda outputs, tags: nn.functional.cross_entropy(outputs, tags[:, : outputs.shape[2]])

class Net(nn.Conv1d):
    def __init__(self):
        super().__init__(1, 3, 1)
    def forward(self, x):
        return super().forward(x[:, None, : (x > 0).sum(1).max()])
"""
    summary, task = run(tagger), runpy.run_path(tmp_path / "task.py")["task"]
    (model := task.model()).load_state_dict(load_file(tmp_path / "run/model.safetensors"))
    inputs, tags = map(torch.cat, zip(*task.test_data().values(), strict=True))
    assert summary["loss"] == pytest.approx(task.loss(model(inputs), tags).item())


def test_a_loss_that_compares_pairs_sees_the_test_data_in_parts(run, tmp_path):
    pairs = """
def loss(outputs, labels):
    assert len(labels) <= 5000
    gaps = outputs[labels == 0, :1] - outputs[labels != 0, 0]
    return nn.functional.cross_entropy(outputs, labels) + gaps.sum() / len(labels) ** 2

Net, more["loss"], test_data = Base, loss, lambda: dict(a=points(5500, 4), b=points(30, 5), c=points(9, 6))
"""
    assert run(pairs, "rounds=1")["loss"] > 0
    assert "parts of about 5,000 samples" in notices_of(tmp_path)


@pytest.mark.parametrize(
    "term",
    [
        "model.left.square().mean().clamp(min=1.1)",  # constant for the untrained model
        "nn.functional.cross_entropy(model.left[:, :3], labels)",
    ],
)
def test_a_loss_may_read_what_the_forward_pass_left(run, tmp_path, term):
    reading = f"""
newest = []
class Net(Base):
    def forward(self, x):
        newest[:], self.left = [self], self.first(x)
        return self.last(self.left)

def loss(outputs, labels):
    (model,) = newest
    return nn.functional.cross_entropy(outputs, labels) + {term}

more["loss"] = loss
test_data = lambda: dict(a=points(6000, 4), b=(3 * points(9, 5)[0], points(9, 5)[1]), c=points(6000, 6))
"""
    summary, task = run(reading), runpy.run_path(tmp_path / "task.py")["task"]
    (model := task.model()).load_state_dict(load_file(tmp_path / "run/model.safetensors"))
    inputs, labels = (
        torch.cat([*map(torch.tensor, each)]) for each in zip(*task.test_data().values(), strict=True)
    )
    assert summary["loss"] == pytest.approx(task.loss(model(inputs), labels).item(), rel=1e-3)
    assert "The test loss is the mean over its batches" in notices_of(tmp_path)
