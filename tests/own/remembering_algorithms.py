"""Algorithms that keep something between calls. `test_remembering_algorithms.py` runs them."""

import functools
import logging
import random
import threading
from collections import Counter, defaultdict
from dataclasses import replace
from typing import ClassVar

import numpy as np
import torch

import fedrig
from fedrig import Broadcast, Reply

ONES, DEVICE_LOG, SERVER_LOG, LOSSES, SETTINGS = {}, [], [], [], {"scale": 1}
velocity = calls = 0


def scaled(model, scale):
    return replace(model, parameters=scale * model.parameters)


# These give FedAvg's result.


def ones(count):
    if count not in ONES:
        ONES[count] = torch.ones(count)
    return ONES[count]


@functools.cache
def zeros(count):
    return torch.zeros(count)


class CachesAndLogs(fedrig.FedAvg):
    has_printed = False

    def broadcast(self, model, round_number):
        SERVER_LOG.append(round_number)
        return Broadcast(model)

    def reply(self, broadcast, state, trained):
        type(self).has_printed = True
        DEVICE_LOG.append(count := len(trained.weights.parameters.add_(1).sub_(1)))
        return Reply(scaled(trained.weights, ones(count) + zeros(count))), {}

    def combine(self, x, replies, population_weight):
        return super().combine(x, replies, population_weight) * ones(len(x))


class HoldsAllKinds(fedrig.FedAvg):
    def __init__(self, experiment):
        super().__init__(experiment)
        self.log, self.lock, self.same = logging.getLogger("mine"), threading.Lock(), lambda y: y
        self.layers = [torch.nn.Linear(2, 2) for _ in range(5)]
        self.layer, self.sparse, self.empty = self.layers[0], torch.eye(3).to_sparse(), torch.zeros(0)
        self.objects, self.halves = np.array([None, "a"]), torch.ones(2, dtype=torch.bfloat16)

    @torch.no_grad()
    def reply(self, broadcast, state, trained):
        assert self.layer is self.layers[0]
        with self.lock:
            self.log.debug("%s", self.layer(torch.ones(2)))
        return Reply(self.same(trained.weights)), {}


class KeepsMoreStateLater(fedrig.FedAvg):
    state_vectors = 1

    def reply(self, broadcast, state, trained):
        return Reply(trained.weights), {**state, str(len(state)): trained.weights.parameters}


# These give the result of the server's momentum.


class Momentum(fedrig.FedAvg):
    def combine(self, x, replies, population_weight):
        return x + self.step(super().combine(x, replies, population_weight) - x)

    def step(self, move):
        self.server_state["velocity"] = 0.9 * self.server_state.get("velocity", 0) + move
        return self.server_state["velocity"]


class MomentumWithPlaceholders(Momentum):
    def __init__(self, experiment):
        super().__init__(experiment)
        self.server_state = defaultdict(float, velocity=0)
        self.diagnostics = Counter(rounds=None)

    def step(self, move):
        self.diagnostics["rounds"] = (self.diagnostics["rounds"] or 0) + 1
        self.diagnostics["moves"] += 1
        self.server_state["all moves"] += move
        return super().step(move)


class MomentumInGlobal(Momentum):
    def step(self, move):
        global velocity  # noqa: PLW0603
        velocity = 0.9 * velocity + move
        return velocity


class Smoother:
    velocity = 0

    def __call__(self, move):
        self.velocity = 0.9 * self.velocity + move
        return self.velocity


class MomentumInHelper(Momentum):
    def __init__(self, experiment):
        super().__init__(experiment)
        self.step = Smoother()


# These draw from generators of their own.


class DrawsOnServer(fedrig.FedAvg):
    def __init__(self, experiment):
        super().__init__(experiment)
        self.one, self.two = torch.Generator().manual_seed(1), np.random.default_rng(2)
        self.three, self.four = np.random.RandomState(3), random.Random(4)

    def combine(self, x, replies, population_weight):
        draws = torch.rand((), generator=self.one), self.two.random(), self.three.rand(), self.four.random()
        self.diagnostics = dict(zip("1234", draws, strict=True))
        return super().combine(x, replies, population_weight)


class DrawsOnDevice(fedrig.FedAvg):
    defaults: ClassVar = {"seed": 1}

    def __init__(self, experiment):
        super().__init__(experiment)
        self.draws = np.random.default_rng(int(self.options["seed"]))

    def reply(self, broadcast, state, trained):
        return Reply(scaled(trained.weights, 1 + 0.1 * self.draws.random())), {}


class GoesByOrder(fedrig.FedAvg):
    """The names are not in the alphabet's order, in which a file stores them."""

    state_vectors, reply_vectors = 2, ("z", "a")

    def reply(self, broadcast, state, trained):
        y = trained.weights.parameters
        first, second = state.values() or (y, y)
        return Reply(trained.weights, {"z": first, "a": second}), {"z": first + y, "a": second / 2}

    def combine(self, x, replies, population_weight):
        replies = list(replies)
        first, second = self.server_state.values() or (x, x)
        sent, _ = replies[0][1].vectors.values()
        self.server_state = {"z": first + sent, "a": second / 2}
        self.diagnostics = {"first": first[0]}
        return super().combine(x, replies, population_weight)


# In these, a result depends on which calls share a process. None shows that in round 1.


class Later(fedrig.FedAvg):
    state_vectors = 1

    def reply(self, broadcast, state, trained):
        scale = self.scale(trained.weights.parameters) if state else 1
        return Reply(scaled(trained.weights, scale)), {"last": trained.weights.parameters}


class RemembersOnSelf(Later):
    def scale(self, y):
        self.first = getattr(self, "first", y)
        return self.first / y


class RemembersInTensor(Later):
    def __init__(self, experiment):
        super().__init__(experiment)
        self.memory = {"seen": torch.zeros(5000)}

    def scale(self, y):
        self.memory["seen"][2500] += 1
        return 1 / self.memory["seen"].sum()


class RemembersOnClass(Later):
    seen = 0

    @classmethod
    def scale(cls, y):
        cls.seen += 1
        return 1 / cls.seen


class RemembersInDefault(Later):
    def scale(self, y, seen=[]):  # noqa: B006
        seen.append(1)
        return 1 / len(seen)


def counter():
    count = 0

    def next_count():
        nonlocal count
        count += 1
        return count

    return next_count


class RemembersInClosure(Later):
    next_count = staticmethod(counter())

    def scale(self, y):
        return 1 / self.next_count()


class RemembersInGeneratorList(Later):
    draws = (np.random.default_rng(0),)

    def scale(self, y):
        return self.draws[0].random()


class TellsDevicesThroughGlobal(Later):
    def broadcast(self, model, round_number):
        SETTINGS["scale"] = round_number
        return Broadcast(model)

    def scale(self, y):
        return SETTINGS["scale"]


class TellsServerThroughGlobal(Later):
    def scale(self, y):
        LOSSES.append(float(y.norm()))
        return 1

    def combine(self, x, replies, population_weight):
        return super().combine(x, replies, population_weight) / max(LOSSES, default=1)


class CountsBroadcasts(fedrig.FedAvg):
    def broadcast(self, model, round_number):
        global calls  # noqa: PLW0603
        calls += round_number > 1
        return Broadcast(scaled(model, 0.9**calls))
