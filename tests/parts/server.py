"""Feeds made-up updates to the server's rule, without training or a fleet."""

from dataclasses import dataclass, field

import torch

from fedrig_core.aggregation.server_rule import Contribution, ServerRule
from fedrig_core.algorithms.fedavg import Reply, Update
from fedrig_core.context import Context
from fedrig_core.experiment.schema import Experiment
from fedrig_core.learning.weights import Weights
from fedrig_core.loading.rehearsal import rehearse
from fedrig_core.user_code.checked_algorithm import with_checks
from fedrig_core.user_code.lookup import build_algorithm

SHAPES = {"weight": torch.Size([1]), "bias": torch.Size([1])}
POPULATION_WEIGHT = 10


@dataclass
class Sent:
    """A device's update, as its move from the model that was current `staleness` versions ago."""

    move: list
    samples: int = 1
    staleness: int = 0
    loss: float | None = None
    vectors: dict = field(default_factory=dict)
    buffers: dict = field(default_factory=dict)


def tensors(values):
    return {name: torch.tensor(value) for name, value in values.items()}


class Server:
    """Starts at version 20. Version 20 − k of the model was the present one plus k."""

    def __init__(self, x=(0.0, 0.0), buffers=None, **settings):
        training, settings = {"learning_rate": 0.5}, {"buffer": 3} | settings
        self.experiment = Experiment(task="synthetic", algorithm=settings, training=training)
        self.model, self.version = Weights(torch.tensor(x), tensors(buffers or {})), 20
        self.algorithm = with_checks(build_algorithm(self.experiment), self.model, SHAPES)
        self.rule = ServerRule(self.algorithm, POPULATION_WEIGHT)

    def rehearse(self):
        rehearse(self.experiment, self.model, SHAPES, ["le", "m"] * 4)

    def context(self, staleness=0, device=None):
        version, name = self.version - staleness, None if device is None else ("le", "m")[device % 2]
        return Context(
            seed=1, round=version + 1, model_version=version, device=device, device_class=name, shapes=SHAPES
        )

    def drops(self, staleness):
        return self.rule.is_too_stale(self.context(staleness, 0), self.context())

    def play(self, *updates):
        """Returns the next parameters. A bare list is a fresh move."""

        def contribution(device, sent):
            sent = sent if isinstance(sent, Sent) else Sent(sent)
            start = Weights(self.model.parameters + sent.staleness)
            trained = Weights(start.parameters + torch.tensor(sent.move), tensors(sent.buffers))
            update = Update(Reply(trained, tensors(sent.vectors), sent.loss), sent.samples)
            return Contribution(update, start, self.context(sent.staleness, device))

        self.algorithm.broadcast(self.model, self.context().round)
        contributions = map(contribution, range(len(updates)), updates)
        self.model = self.rule.aggregate(self.model, contributions, self.context())
        self.version += 1
        assert self.model.parameters.dtype == torch.float32
        return self.model.parameters.tolist()


def write_class(folder, base, body, head=""):
    """Returns the name of a new class `Mine`, whose body is the lines of `body`."""
    path = folder / f"part{len(list(folder.iterdir()))}.py"
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    path.write_text(f"import random, numpy, torch, fedrig\n{head}\nclass Mine({base}):\n{lines}")
    return f"{path}:Mine"
