"""A user is told when their model cannot run, or holds something that devices do not send."""

import pytest
import torch

from fedrig_core.errors import InputError
from tests.own.three_devices import EXTRA_STATE, notices_of
from tests.runs import summary_of

NEEDS_TWO_SAMPLES = """
class Net(Base):
    def forward(self, x):
        return self.last(self.first(x).squeeze().softmax(1))
"""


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


def test_the_author_of_a_model_is_told_why_devices_train_one_by_one(run, tmp_path):
    run(NEEDS_TWO_SAMPLES, "training.batch_size=7")
    assert "one by one. Several train at once only" in notices_of(tmp_path)


def test_extra_state_that_is_no_tensor_is_left_out_with_a_note(run, tmp_path):
    run(EXTRA_STATE)
    assert "_extra_state is not a dense tensor" in notices_of(tmp_path)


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


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("initial_weights", [None, "head.pt"])
def test_a_quantised_base_is_refused_with_the_cause(run, tmp_path, initial_weights):
    quantised = f"""
def Net():
    base = torch.ao.quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 4)))
    return nn.Sequential(base, nn.Linear(4, 3))
more["initial_weights"] = {initial_weights!r}
"""
    torch.save({"1.weight": torch.ones(3, 4), "1.bias": torch.ones(3)}, tmp_path / "head.pt")
    with pytest.raises(InputError, match=r"cannot load weights without its entry '0\.0\.scale'.*quantised"):
        run(quantised)
