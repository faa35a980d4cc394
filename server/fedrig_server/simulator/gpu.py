"""Decides whether the simulator can train on a GPU, by trying one step there."""

import numpy as np
import torch

from fedrig_core.failures import summarise
from fedrig_core.learning.training import Job, LocalProblem, Trainer
from fedrig_core.learning.traits import traits_of
from fedrig_server.federation import Federation


def gpu_problem(federation: Federation, gpu: torch.device) -> str | None:
    """Returns why the model cannot train on `gpu`, if so. PyTorch also offers cards that are too old."""
    assert federation.data is not None
    if traits_of(federation.module).runs_alone:
        return (
            "the model is compiled, keeps state outside itself, or draws in ways that are seeded on the CPU"
        )
    experiment, task, data = federation.experiment, federation.task, federation.data.train
    device = int(np.argmax(data.counts))
    try:
        trainer = Trainer(task.build_model(experiment).to(gpu), experiment, task.objective)
        trainer.train(LocalProblem(federation.initial_model), data.shard(device), Job(device, 1, 1))
    except (RuntimeError, AssertionError, TypeError) as error:
        return f"a trial step failed there ({summarise(error)})"
    return None
