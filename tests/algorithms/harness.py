"""Rounds on the specification's small problem, through the product's own training and aggregation.

A `train` function takes (module, experiment, split, problems, jobs) and returns one `Trained` for each
job, so that a trainer that does a whole cohort at once can be held to the same vectors.
"""

import json
from pathlib import Path

import numpy as np
import torch
from torch import nn

from fedrig_core.algorithms.fedavg import Update
from fedrig_core.data.federated import Split
from fedrig_core.devices.local_task import LocalTask
from fedrig_core.experiment.schema import Experiment
from fedrig_core.learning.training import Job, Trainer
from fedrig_core.learning.weights import Layout, Weights
from fedrig_core.user_code.lookup import build_algorithm

VECTORS = json.loads((Path(__file__).parents[1] / "data" / "algorithm_vectors.json").read_text())
CASES = list(VECTORS["cases"])
DTYPES = {"float64": torch.float64, "float32": torch.float32}
SAMPLES = [len(client["y"]) for client in VECTORS["clients"]]
EVERYONE = range(len(SAMPLES))
_STATE_NAMES = {"scaffold": "control", "fedpd": "dual", "fedpd_faithful": "dual"}


def train_in_turn(module, experiment, split, problems, jobs):
    trainer = Trainer(module, experiment)
    return [
        trainer.train(problem, split.shard(job.device), job)
        for problem, job in zip(problems, jobs, strict=True)
    ]


def vectors_split(dtype=torch.float64):
    x, y = (np.concatenate([client[key] for client in VECTORS["clients"]]) for key in "xy")
    x = torch.from_numpy(x).to(dtype).numpy()
    return Split(x, y.astype(np.int64), np.cumsum([0, *SAMPLES]), None, lambda inputs: inputs)


def vectors_module(dtype=torch.float64):
    module = nn.Linear(4, 3, dtype=dtype)
    Layout(module).write(module, Weights(torch.tensor(VECTORS["initial_weights"], dtype=dtype)))
    return module


def make_experiment(name="fedavg", training=None, **settings):
    """Every step takes a device's whole data, unless `training` says otherwise."""
    return Experiment.model_validate(
        {
            "task": "synthetic",
            "data": {"devices": len(SAMPLES)},
            "algorithm": {"name": name, "buffer": len(SAMPLES), **settings},
            "training": {"epochs": 5, "batch_size": max(SAMPLES), "learning_rate": 0.2, **(training or {})},
        }
    )


class Rig:
    """A server and its devices, with commit and rollback as the specification has them."""

    def __init__(self, experiment, module=None, dtype=torch.float64, train=train_in_turn):
        self.experiment, self.split, self.train = experiment, vectors_split(dtype), train
        self.module = vectors_module(dtype) if module is None else module
        self.model = Layout(self.module).read(self.module)
        self.algorithm = build_algorithm(experiment)
        self.samples = [experiment.training.samples_used(held) for held in SAMPLES]
        self.weights = [self.algorithm.weight(samples) for samples in self.samples]
        self.states = {device: {} for device in EVERYONE}
        self.replies = {}
        self.compressor = None
        self.round_number = 0

    def play(self, steps, lost=(), abandoned=False):
        """One round. `steps` is one count for everyone, or a count for each selected device."""
        steps = dict.fromkeys(EVERYONE, steps) if isinstance(steps, int) else steps
        self.round_number += 1
        algorithm = self.algorithm
        broadcast = algorithm.broadcast(self.model, self.round_number)
        jobs = [Job(device, self.round_number, count) for device, count in steps.items()]
        tasks = [LocalTask(algorithm, job, broadcast, self.states[job.device]) for job in jobs]
        problems = [task.local_problem() for task in tasks]
        results = self.train(self.module, self.experiment, self.split, problems, jobs)
        sent = {}
        for device, task, trained in zip(steps, tasks, results, strict=True):
            answer = task.make_reply(trained, self.compressor)
            reply = self.compressor.decode(answer.coded, broadcast.model) if answer.coded else answer.reply
            sent[device] = reply, answer.pending
        self.replies = {device: reply for device, (reply, _) in sent.items()}
        accepted = [] if abandoned else [device for device in sent if device not in lost]
        if accepted:
            updates = (Update(self.replies[device], self.samples[device]) for device in accepted)
            self.model = algorithm.aggregate(self.model, updates, sum(self.weights))
            self.states |= {device: sent[device][1] for device in accepted}
        return self.model.parameters


def _experiment_of(case):
    hyper = case["hyper"]
    names = {
        "weighting": "weighting",
        "mu": "mu",
        "q": "q",
        "eta": "eta",
        "server_lr": "server_learning_rate",
    }
    training = {
        "learning_rate": hyper["lr"],
        "optimizer": "momentum" if hyper["momentum"] else "sgd",
        **({"momentum": hyper["momentum"]} if hyper["momentum"] else {}),
    }
    settings = {ours: hyper[theirs] for theirs, ours in names.items() if theirs in hyper}
    return make_experiment(case["algorithm"], training, **settings)


def check_case(name, dtype_name, train=train_in_turn):
    """Every round's weights, and the final state where the case gives one."""
    case, dtype = VECTORS["cases"][name], DTYPES[dtype_name]
    schedule = VECTORS["schedules"][case["schedule"]]
    rig = Rig(_experiment_of(case), dtype=dtype, train=train)
    rig.algorithm.exchanges_in = lambda round_number: schedule[round_number - 1]["communicate"]

    def check(actual, expected, what):
        tolerance = VECTORS["tolerance"][dtype_name]
        np.testing.assert_allclose(actual.numpy(), expected, rtol=0, atol=tolerance, err_msg=what)

    for planned, expected in zip(schedule, case["weights_after_round"], strict=True):
        steps = {task["client"]: task["steps"] for task in planned["tasks"]}
        lost = [task["client"] for task in planned["tasks"] if not task["arrives"]]
        parameters = rig.play(steps, lost, planned["abandoned"])
        assert parameters.dtype == dtype
        check(parameters, expected, f"after round {rig.round_number}")
    final, key = case.get("final_state", {}), _STATE_NAMES.get(case["algorithm"])
    if "server_state" in final:
        check(rig.algorithm.server_state[key], final["server_state"], "the server's state")
    for device, expected in enumerate(final.get("client_state", ())):
        check(rig.states[device][key], expected, f"device {device}'s state")
