"""Simulated runs on made-up data, with any model."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from fedrig_core.data.prepared import Prepared, Samples, is_prepared, save_prepared
from fedrig_core.loading.files import load_experiment
from fedrig_core.loading.resolve import resolve
from fedrig_core.record.log import read_events
from fedrig_core.tasks import TASKS
from fedrig_server import assembly
from fedrig_server import federation as federations
from fedrig_server.run import simulate
from fedrig_server.run_folder import RunRecord

DEVICES = 12
SETTINGS = (
    f"data.devices={DEVICES}", "round.select=6", "round.min_select=1", "rounds=4", "population.scenario=U",
    "training.max_samples=40", "fleet.gpu=false",
)  # fmt: skip


@dataclass
class Run:
    folder: Path

    @property
    def summary(self):
        return json.loads((self.folder / "summary.json").read_text())

    @property
    def parameters(self):
        tensors = load_file(self.folder / "model.safetensors")
        return torch.cat([value.flatten() for _, value in sorted(tensors.items())])

    def events(self, kind):
        return [event for event in read_events(self.folder) if event.event == kind]


def _prepare(folder, task, experiment):
    random = np.random.default_rng(0)

    def samples(counts):
        x = random.normal(size=(counts.sum(), 60)).astype(np.float32)
        return Samples(x, x[:, :10].argmax(1), np.concatenate([[0], counts.cumsum()]))

    save_prepared(folder, Prepared(samples(task.train_counts(experiment)), samples(np.full(DEVICES, 900))))


def run(tmp_path, *overrides, model=None, cores=1, preset="synthetic", listeners=()):
    """`cores` is the number of threads, however many cores this machine has."""
    folder = tmp_path / f"run-{len(list(tmp_path.iterdir()))}"
    folder.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        for module in (assembly, federations):
            patch.setattr(module, "usable_cores", lambda limit: cores)
        if model:
            patch.setitem(TASKS, "synthetic", replace(TASKS["synthetic"], models={"logistic": model}))
        experiment = resolve(load_experiment(preset, [*SETTINGS, *overrides]))
        task = TASKS[experiment.task]
        data = tmp_path / task.folder_name(DEVICES)
        if not experiment.fleet.timing_only and not is_prepared(data):
            _prepare(data, task, experiment)
        federation = assembly.assemble(experiment, tmp_path)
        record = RunRecord(federation, folder, [listener(folder) for listener in listeners])
        with record.recording():
            simulate(federation, record)
    return Run(folder)
