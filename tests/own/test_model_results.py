"""Training a user's model gives results that are known beforehand."""

import math
import runpy

import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional

from fedrig.launch.common import Request
from tests.own.three_devices import EXTRA_STATE, TASK, on_both_fleets, simulate
from tests.runs import summary_of

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:None of the inputs")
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


def saved_and_first_weights(folder):
    return load_file(folder / "run/model.safetensors"), runpy.run_path(folder / "task.py")[
        "model"
    ]().state_dict()


@on_both_fleets
@pytest.mark.parametrize(
    ("model", "loss"), [(LAMBDA, 0.98513), (GRADIENT_MASK, 1.14287)], ids=["lambda", "mask"]
)
def test_closures_and_hooks_take_part_in_training(run, model, loss, fleet):
    assert run(model, fleet=fleet)["loss"] == pytest.approx(loss, abs=1e-5)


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
