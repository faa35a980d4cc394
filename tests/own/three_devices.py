"""A task of three devices, into which a test writes its own model. The `run` fixture runs it."""

import pytest

from fedrig.launch.simulated import run_simulated
from fedrig_core.record.events import Notice
from tests.fleets.in_process import run_in_process
from tests.runs import events_of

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
EXTRA_STATE = """
class Net(Base):
    def get_extra_state(self):
        return {"version": 2}

    def set_extra_state(self, state):
        pass
"""


def simulate(request):
    return run_simulated(request, port=None)


on_both_fleets = pytest.mark.parametrize("fleet", [simulate, run_in_process])


def notices_of(folder):
    return " ".join(notice.text for notice in events_of(folder / "run", Notice))
