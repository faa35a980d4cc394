"""Algorithms as users write them. `test_awkward_algorithms.py` runs each on both kinds of fleet."""

import random
from dataclasses import replace

import numpy as np
import torch

import fedrig
from fedrig import Broadcast, LocalProblem, Reply

FILE_DRAWS = np.random.RandomState(0)


def with_parameters(model, parameters):
    return replace(model, parameters=parameters)


# These change the tensors that they get.


class PersonalInPlace(fedrig.FedAvg):
    state_vectors = 1

    def local_problem(self, broadcast, state):
        start = self.start_from(broadcast.model.parameters)
        if state:
            start[-2:] = state["own"][-2:]
        return LocalProblem(with_parameters(broadcast.model, start))

    def start_from(self, parameters):
        return parameters

    def reply(self, broadcast, state, trained):
        return Reply(trained.weights), {"own": trained.weights.parameters}

    def state_as_sent(self, broadcast, state, sent, pending):
        return pending


class Personal(PersonalInPlace):
    def start_from(self, parameters):
        return parameters.clone()


class SpoilsWhatItGets(fedrig.FedAvg):
    def broadcast(self, model, round_number):
        sent = with_parameters(model, model.parameters.clone())
        model.parameters.numpy()[:] = 7
        return Broadcast(sent, {"junk": model.parameters})

    def reply(self, broadcast, state, trained):
        assert (broadcast.vectors["junk"] == 7).all()
        for each in (
            broadcast.model.parameters,
            broadcast.vectors["junk"],
            *broadcast.model.buffers.values(),
        ):
            each.zero_()
        return Reply(trained.weights), {}

    def combine(self, x, replies, population_weight):
        combined = super().combine(x, replies, population_weight)
        x.zero_()
        return combined


class CountsInPlace(fedrig.FedAvg):
    """A rejected update must leave its device's count as it was."""

    state_vectors, reply_vectors = 1, ("count",)

    def local_problem(self, broadcast, state):
        state.setdefault("count", torch.zeros_like(broadcast.model.parameters)).add_(1)
        return LocalProblem(broadcast.model)

    def broadcast(self, model, round_number):
        return Broadcast(model, {"scale": torch.tensor(torch.nan if round_number == 2 else 1.0)})

    def reply(self, broadcast, state, trained):
        return Reply(trained.weights, {"count": state["count"] * broadcast.vectors["scale"]}), state

    def combine(self, x, replies, population_weight):
        replies = list(replies)
        self.diagnostics["count"] = max(reply.vectors["count"].max() for _, reply in replies)
        return super().combine(x, replies, population_weight)


class SharesTensors(fedrig.FedAvg):
    """Replies alias the broadcast, the state and each other, and the server works on them in place."""

    state_vectors, reply_vectors = 2, ("echo", "again")

    def broadcast(self, model, round_number):
        return Broadcast(
            model, {"sum": self.server_state.setdefault("sum", torch.ones_like(model.parameters))}
        )

    def reply(self, broadcast, state, trained):
        y = trained.weights.parameters
        return Reply(trained.weights, {"echo": broadcast.vectors["sum"], "again": y}), {"a": y, "b": y}

    def combine(self, x, replies, population_weight):
        replies = list(replies)
        for _, reply in replies:
            self.server_state["sum"] += reply.vectors["echo"].mul_(0.25)
            reply.vectors["again"].zero_()
        self.diagnostics = {"sum": self.server_state["sum"][0]}
        return super().combine(x, replies, population_weight)


class CountsBroadcasts(fedrig.FedAvg):
    def broadcast(self, model, round_number):
        self.server_state["calls"] = self.server_state.get("calls", torch.tensor(0)) + 1
        self.server_state["sent"] = model.parameters
        return Broadcast(model)

    def combine(self, x, replies, population_weight):
        self.diagnostics = {
            "calls": self.server_state["calls"],
            "gap": (self.server_state["sent"] - x).norm(),
        }
        return super().combine(x, replies, population_weight)


# These return tensors and numbers of other kinds.


class Converts(fedrig.FedAvg):
    state_vectors, reply_vectors = 1, ("extra",)

    def convert(self, vector):
        return vector.double()

    def converted(self, model):
        return with_parameters(model, self.convert(model.parameters))

    def broadcast(self, model, round_number):
        return Broadcast(self.converted(model), {"extra": self.convert(model.parameters)})

    def local_problem(self, broadcast, state):
        zero = self.convert(torch.zeros_like(broadcast.model.parameters))
        return LocalProblem(self.converted(broadcast.model), pull=torch.tensor(0.0), anchor=zero, shift=zero)

    def reply(self, broadcast, state, trained):
        model = self.converted(trained.weights)
        return Reply(model, {"extra": model.parameters}, np.float32(1)), {"last": model.parameters}

    def combine(self, x, replies, population_weight):
        return self.convert(super().combine(x, replies, population_weight))


class RequiresGrad(Converts):
    def convert(self, vector):
        return vector.clone().requires_grad_() * 1


class Strided(Converts):
    def convert(self, vector):
        return torch.stack([vector, vector], dim=1)[:, 0]


class Diagnoses(fedrig.FedAvg):
    def combine(self, x, replies, population_weight):
        replies = list(replies)
        self.diagnostics |= {"int": len(replies), "bool": np.bool_(True), "numpy": np.float32(0.5), 7: 7}
        self.diagnostics |= {"tensor": torch.ones(1, requires_grad=True), "nan": np.nan, "inf": -np.inf}
        self.diagnostics['é "a/b"\n'] = self.diagnostics.get('é "a/b"\n', 0) + 1
        return super().combine(x, replies, population_weight)


class OddNames(fedrig.FedAvg):
    reply_vectors = ("parameters", "é .", "", "buffer/x")
    state_vectors = len(reply_vectors)

    def reply(self, broadcast, state, trained):
        assert not state or tuple(state) == self.reply_vectors
        vectors = dict.fromkeys(self.reply_vectors, torch.zeros_like(trained.weights.parameters))
        return Reply(trained.weights, vectors), vectors


class MeasuresLoss(fedrig.FedAvg):
    """Only q-FedAvg needs a loss in every reply, and one that is not negative."""

    measures_loss = True

    def reply(self, broadcast, state, trained):
        return Reply(trained.weights, loss_before=random.choice([None, -3])), {}


class ReadsNoReply(fedrig.FedAvg):
    def combine(self, x, replies, population_weight):
        return 0.9 * x


class KeepsStateNowAndThen(fedrig.FedAvg):
    state_vectors, reply_vectors = 1, ("had",)

    def broadcast(self, model, round_number):
        return Broadcast(model, {"keep": torch.tensor(round_number == 2)})

    def reply(self, broadcast, state, trained):
        y = trained.weights.parameters
        pending = {"last": y} if broadcast.vectors["keep"] else {}
        return Reply(trained.weights, {"had": torch.full_like(y, len(state))}), pending

    def combine(self, x, replies, population_weight):
        replies = list(replies)
        self.diagnostics = {"had": sum(reply.vectors["had"][0] for _, reply in replies)}
        return super().combine(x, replies, population_weight)


# These draw random numbers.


class Noisy(fedrig.FedAvg):
    reply_vectors = ("noise",)

    def __init__(self, experiment):
        super().__init__(experiment)
        self.offset = random.random()

    def draw(self):
        return torch.rand(()).item() + np.random.random() + random.random()

    def broadcast(self, model, round_number):
        return Broadcast(with_parameters(model, model.parameters + 0.01 * self.draw()))

    def reply(self, broadcast, state, trained):
        noise = torch.full_like(trained.weights.parameters, self.offset + self.draw())
        return Reply(trained.weights, {"noise": noise}), {}

    def combine(self, x, replies, population_weight):
        replies = list(replies)
        self.diagnostics = {str(place): each.vectors["noise"][0] for place, (_, each) in enumerate(replies)}
        return super().combine(x, replies, population_weight) + 0.01 * self.draw()


class NoisyWithOwnGenerators(Noisy):
    def __init__(self, experiment):
        super().__init__(experiment)
        self.torch_draws = torch.Generator().manual_seed(experiment.seed)
        self.numpy_draws = np.random.default_rng(experiment.seed)

    def draw(self):
        return torch.rand((), generator=self.torch_draws).item() + self.numpy_draws.random()


class NoisyWithSharedGenerators(Noisy):
    class_draws = random.Random(0)

    def draw(self):
        return self.class_draws.random() + FILE_DRAWS.rand()


# These go wrong only after their first round, which is all that a rehearsal sees.


class Later(fedrig.FedAvg):
    state_vectors = 1

    def reply(self, broadcast, state, trained):
        reply = self.later(trained.weights) if state else None
        return reply or Reply(trained.weights), {"last": trained.weights.parameters}

    def state_as_sent(self, broadcast, state, sent, pending):
        return pending


class UndeclaredVector(Later):
    def later(self, model):
        return Reply(model, {"drift": model.parameters})


class ShortModel(Later):
    def later(self, model):
        return Reply(with_parameters(model, model.parameters[:1]))


class NoBuffers(Later):
    def later(self, model):
        return Reply(replace(model, buffers={}))


class NoModel(Later):
    def later(self, model):
        return Reply(None)


class ReadsServerState(Later):
    def later(self, model):
        self.server_state.get("control", 0)


class DiagnosesOnDevice(Later):
    def later(self, model):
        self.diagnostics = {"norm": 1.0}


class KeepsUndeclaredState(fedrig.FedAvg):
    def broadcast(self, model, round_number):
        return Broadcast(model, {"last": model.parameters} if round_number > 1 else {})

    def reply(self, broadcast, state, trained):
        return Reply(trained.weights), broadcast.vectors


class StartsWithoutBuffers(Later):
    def local_problem(self, broadcast, state):
        return LocalProblem(replace(broadcast.model, buffers={}) if state else broadcast.model)

    def later(self, model):
        return None


class KeepsNumberOnServer(fedrig.FedAvg):
    def combine(self, x, replies, population_weight):
        self.server_state["rounds"] = 2 if self.server_state else torch.tensor(1)
        return super().combine(x, replies, population_weight)
