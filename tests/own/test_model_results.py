"""Models whose right results are known beforehand, and what a user is told of those that cannot run."""

import math
import runpy

import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional

from fedrig.launch.common import Request
from fedrig.launch.simulated import run_simulated
from fedrig_core.errors import InputError
from fedrig_core.record.events import Notice
from tests.fleets.in_process import run_in_process
from tests.runs import events_of, summary_of

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:None of the inputs")

EXPERIMENT = """
task = "task.py"
rounds = 3
training = { learning_rate = 0.1, batch_size = 100, epochs = 2 }
round.window_s = 1
fleet.gpu = false
"""
TASK = """
import numpy as np, torch, fedrig
from torch import nn

def points(count, seed):
    draw = np.random.default_rng(seed)
    labels = draw.integers(0, 3, count)
    return (draw.normal(size=(count, 4)) + 2 * np.eye(4)[labels]).astype("float32"), labels

def data():
    return dict(a=points(21, 1), b=points(41, 2), c=points(11, 3))

def test_data():
    return dict(a=points(5, 4), b=points(30, 5), c=points(9, 6))

def model():
    torch.manual_seed(0)
    return Net()

class Base(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.side, self.last = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 3)
        self.shortcut = lambda x: self.side(x)

    def forward(self, x):
        return self.last(self.first(x))

more = dict()
{}
task = fedrig.Task(model=model, data=data, test_data=test_data, **more)
"""
LAMBDA = """
class Net(Base):
    def forward(self, x):
        return self.last(self.first(x).relu() + self.shortcut(x))
"""
GRADIENT_MASK = """
def Net():
    layers = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 3))
    layers[0].weight.register_hook(lambda gradient: gradient * torch.tensor([1.0, 0.0, 1.0, 0.0]))
    return layers
"""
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
EXTRA_STATE = """
class Net(Base):
    def get_extra_state(self):
        return {"version": 2}

    def set_extra_state(self, state):
        pass
"""
ONCE_CRASHED = {
    "weight norm": "Net = lambda: nn.Sequential(nn.utils.weight_norm(nn.Linear(4, 8)), nn.Linear(8, 3))",
    "autocast": "class Net(Base):\n    forward = torch.autocast('cpu', dtype=torch.bfloat16)(Base.forward)",
    "extra state": EXTRA_STATE,
    "reentrant checkpoint": """
from torch.utils.checkpoint import checkpoint

class Net(Base):
    def forward(self, x):
        return self.last(checkpoint(self.side, self.first(x), use_reentrant=True))
""",
}
NEEDS_TWO_SAMPLES = """
class Net(Base):
    def forward(self, x):
        return self.last(self.first(x).squeeze().softmax(1))
"""


def simulate(request):
    return run_simulated(request, port=None)


@pytest.fixture
def run(tmp_path):
    def run(model, *overrides, fleet=simulate):
        (tmp_path / "task.py").write_text(TASK.format(model))
        (tmp_path / "experiment.toml").write_text(EXPERIMENT)
        assert fleet(Request(str(tmp_path / "experiment.toml"), overrides, tmp_path / "run")) == 0
        return summary_of(tmp_path / "run")

    return run


on_both_fleets = pytest.mark.parametrize("fleet", [simulate, run_in_process])


def saved_and_first_weights(folder):
    return load_file(folder / "run/model.safetensors"), runpy.run_path(folder / "task.py")[
        "model"
    ]().state_dict()


def notices_of(folder):
    return " ".join(notice.text for notice in events_of(folder / "run", Notice))


@on_both_fleets
@pytest.mark.parametrize(
    ("model", "loss"), [(LAMBDA, 0.98513), (GRADIENT_MASK, 1.14287)], ids=["lambda", "mask"]
)
def test_closures_and_hooks_take_part_in_training(run, model, loss, fleet):
    assert run(model, fleet=fleet)["loss"] == pytest.approx(loss, abs=1e-5)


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


@on_both_fleets
def test_weight_decay_spares_an_unused_layer(run, tmp_path, fleet):
    run("Net = Base", "training.weight_decay=0.1", fleet=fleet)
    saved, first = saved_and_first_weights(tmp_path)
    assert saved["side.weight"].equal(first["side.weight"])
    assert not saved["last.weight"].equal(first["last.weight"])


@pytest.mark.parametrize("name", ONCE_CRASHED)
def test_the_saved_model_has_the_loss_that_the_summary_gives(run, tmp_path, name):
    summary = run(ONCE_CRASHED[name])
    task = runpy.run_path(tmp_path / "task.py")["task"]
    inputs, labels = (
        torch.cat([*map(torch.tensor, each)]) for each in zip(*task.test_data().values(), strict=True)
    )
    untrained = functional.cross_entropy((model := task.model())(inputs).float(), labels).item()
    model.load_state_dict(load_file(tmp_path / "run/model.safetensors"), strict=name != "extra state")
    assert summary["loss"] == pytest.approx(functional.cross_entropy(model(inputs).float(), labels).item())
    assert summary["loss"] < untrained - 0.01


@on_both_fleets
def test_a_last_batch_of_one_may_lose_its_axis(run, tmp_path, fleet):
    squeezing = "class Net(Base):\n    def forward(self, x):\n        return super().forward(x).squeeze()"
    squeezed = run(squeezing, "training.batch_size=10", fleet=fleet)
    (tmp_path / "other.py").write_text(TASK.format("Net = Base"))
    plain = Request(
        str(tmp_path / "experiment.toml"),
        (f"task={tmp_path / 'other.py'}", "training.batch_size=10"),
        tmp_path / "b",
    )
    assert simulate(plain) == 0
    assert squeezed["model_sha256"] == summary_of(tmp_path / "b")["model_sha256"]


@pytest.mark.parametrize(
    "settings",
    [
        ("training.batch_size=10",),
        ("training.batch_size=10", "training.max_samples=10", "algorithm.name=qfedavg"),
    ],
    ids=["training", "loss pass"],
)
def test_a_batch_of_one_that_would_fail_is_refused_before_the_run(run, tmp_path, settings):
    with pytest.raises(InputError, match=r"fails on a batch of one sample .* device 0 .* its 21 samples"):
        run(NEEDS_TWO_SAMPLES, *settings)
    assert not (tmp_path / "run").exists()


def test_a_model_that_needs_two_samples_runs_where_no_batch_has_one(run):
    assert run(NEEDS_TWO_SAMPLES, "training.batch_size=7")["rounds_succeeded"] == 3


def test_extra_state_that_is_no_tensor_is_left_out_with_a_note(run, tmp_path):
    run(EXTRA_STATE)
    assert "_extra_state is no dense tensor" in notices_of(tmp_path)


@pytest.mark.parametrize("saved", [{"_extra_state": {"scale": 0.0}}, {}])
def test_initial_weights_may_hold_extra_state_or_lack_it(run, tmp_path, saved):
    scaled = """
class Net(Base):
    scale = 1.0
    def forward(self, x):
        return super().forward(x) * self.scale
    def get_extra_state(self):
        return {"scale": self.scale}
    def set_extra_state(self, state):
        self.scale = state["scale"]
more["initial_weights"] = "start.pt"
"""
    (tmp_path / "first.py").write_text(TASK.format("Net = Base"))
    torch.save(
        (start := runpy.run_path(tmp_path / "first.py")["Net"]().state_dict()) | saved, tmp_path / "start.pt"
    )
    summary = run(scaled)
    assert load_file(tmp_path / "run/model.safetensors")["side.weight"].equal(start["side.weight"])
    assert (summary["loss"] == pytest.approx(math.log(3))) == bool(saved)  # outputs of 0 make 3 classes alike


def test_state_outside_the_model_gets_a_warning(run):
    counting = """
calls = []
class Net(Base):
    def forward(self, x):
        calls.append(1)
        return super().forward(x) * (1 + len(calls) / 50)
"""
    (warning,) = run(counting)["warnings"]
    assert "State in a global variable or a closure" in warning


def test_state_that_does_not_travel_is_named(run, tmp_path):
    counting = """
class Net(Base):
    steps = 0
    def forward(self, x):
        self.steps += 1
        return super().forward(x) * (1 + self.steps / 50)
"""
    assert run(counting)["warnings"] == []
    assert "The model changes steps as it runs" in notices_of(tmp_path)


@pytest.mark.parametrize(
    ("forward", "complaint"),
    [
        ("return self.last(x + self.noise)", "two calls of model.. give different outputs"),
        (
            "self.late = nn.Linear(4, 3); return self.late(self.first(x))",
            "makes or reshapes 'late.bias' as it runs",
        ),
    ],
)
def test_a_model_that_devices_could_not_share_is_refused(run, forward, complaint):
    model = f"""
class Net(Base):
    def __init__(self):
        super().__init__()
        self.noise = torch.tensor(np.random.default_rng().normal(size=4)).float()

    def forward(self, x):
        {forward}
"""
    with pytest.raises(InputError, match=complaint):
        run(model)


def test_a_layer_that_is_unfrozen_in_training_ends_the_run(run, tmp_path):
    unfreezing = """
class Net(Base):
    def __init__(self):
        super().__init__()
        self.first.requires_grad_(False)
    def forward(self, x):
        self.first.requires_grad_(self.training and len(x) > 10)
        return super().forward(x)
"""
    with pytest.raises(InputError, match=r"unfreezes 'first\.weight'"):
        run(unfreezing)
    assert summary_of(tmp_path / "run")["status"] == "failed"


@pytest.mark.parametrize(
    ("model", "warning"),
    [
        (
            "def Net():\n    model = Base(); model.steps = iter(range(9)); return model",
            "steps is an iterator",
        ),
        (
            "Net, scale = Base, nn.Parameter(torch.ones(()))\n"
            "more['loss'] = lambda outputs, labels: nn.functional.cross_entropy(scale * outputs, labels)",
            "The loss has parameters of its own",
        ),
    ],
)
def test_what_cannot_be_reset_or_trained_gets_a_warning(run, model, warning):
    (found,) = run(model)["warnings"]
    assert warning in found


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


def test_an_infinite_buffer_that_changes_after_the_trial_ends_the_run(run):
    tracking = """
class Net(Base):
    def __init__(self):
        super().__init__()
        self.register_buffer("lowest", torch.tensor(torch.inf))
    def forward(self, x):
        if len(x) > 10:
            self.lowest = x.min()
        return super().forward(x)
"""
    with pytest.raises(InputError, match="changed its buffer 'lowest'"):
        run(tracking)
