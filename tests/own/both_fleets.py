"""Runs a user's algorithm in the simulator and through a worker's code, and compares the results."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import safetensors.torch
import torch
from pytest import approx

from fedrig.launch.common import Request
from fedrig.launch.simulated import run_simulated
from fedrig_core.record.events import RoundEnded, TaskEnded
from tests.fleets.in_process import run_in_process
from tests.runs import events_of, summary_of

TASKS = """
import copy
import torch
from torch import nn
import fedrig

def data():
    inputs = [torch.randn(10 + 5 * device, 4) for device in range(4)]
    return {f"d{device}": (x, (x[:, 0] > 0).long()) for device, x in enumerate(inputs)}

def layers(*middle):
    return lambda: nn.Sequential(nn.Linear(4, 16), *copy.deepcopy(middle), nn.Linear(16, 2))

stacked = fedrig.Task(model=layers(nn.ReLU()), data=data)
buffers = fedrig.Task(model=layers(nn.BatchNorm1d(16), nn.Dropout(0.2)), data=data)
negative = fedrig.Task(model=layers(), data=data, loss=lambda *batch: nn.CrossEntropyLoss()(*batch) - 100)
"""
FLEETS = {"simulator": lambda request: run_simulated(request, port=None), "worker": run_in_process}


@dataclass
class Result:
    verdicts: list
    diagnostics: list
    weights: dict
    warnings: list

    @classmethod
    def of(cls, out):
        return cls(
            [(task.round, task.device, task.outcome, task.cause) for task in events_of(out, TaskEnded)],
            [each.diagnostics for each in events_of(out, RoundEnded)],
            safetensors.torch.load((out / "model.safetensors").read_bytes()),
            [text for text in summary_of(out)["warnings"] if "rejected" in text],
        )

    def causes(self, round_number):
        return {cause for number, _, _, cause in self.verdicts if number == round_number}

    def assert_equals(self, other):
        assert (self.verdicts, self.warnings) == (other.verdicts, other.warnings)
        assert self.diagnostics == [approx(each, nan_ok=True) for each in other.diagnostics]
        torch.testing.assert_close(self.weights, other.weights, rtol=0, atol=1e-5)


class Runner:
    """Runs the algorithms of one file beside this one. A name in lower case is a built-in algorithm's."""

    def __init__(self, folder, file_name):
        self._folder = folder
        shutil.copy(Path(__file__).with_name(file_name), folder / "mine.py")
        (folder / "tasks.py").write_text(TASKS, encoding="utf-8")

    def request(self, out_name, algorithm, *settings, task="stacked", resume=False):
        name = algorithm if algorithm.islower() else f"mine.py:{algorithm}"
        (path := self._folder / "experiment.toml").write_text(
            f'task = "tasks.py:{task}"\nalgorithm.name = "{name}"\nrounds = 4\ntraining.learning_rate = 0.1'
        )
        return Request(str(path), settings, self._folder / out_name, resume=resume)

    def __call__(self, fleet, algorithm, *settings, **options):
        request = self.request(out_name := f"{algorithm}-{fleet}", algorithm, *settings, **options)
        with request.blamed():
            assert FLEETS[fleet](request) == 0
        return Result.of(self._folder / out_name)

    def on_both(self, *arguments, **options):
        """Returns the simulator's result, having checked that the worker's code gives the same."""
        simulated, networked = (self(fleet, *arguments, **options) for fleet in FLEETS)
        simulated.assert_equals(networked)
        return simulated
