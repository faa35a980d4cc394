"""Users' parts and algorithms that remember things and draw at random, so that a faulty resume would show."""

import torch

import fedrig


class InTurn(fedrig.Selector):
    def __init__(self):
        self.cursor, self.losses = 0, {}

    def observe(self, seen):
        if seen.loss is not None:
            self.losses[seen.device] = seen.loss

    def select(self, online, count, context):
        self.cursor += 3 + len(self.losses)
        return [online[(self.cursor + place) % len(online)] for place in range(count)]


class Smoothed(fedrig.Combiner):
    def combine(self, moves, context):
        mean = torch.stack([each.move / (1 + each.device % 2) for each in moves]).mean(0)
        self.state["move"] = (self.state.get("move", mean) + mean) / 2
        return self.state["move"] + 1e-3 * torch.rand(len(mean), generator=context.generator("jitter"))


class Drifting(fedrig.FedAvg):
    """Each device adds noise that builds up in its state."""

    state_vectors = 1

    def reply(self, broadcast, state, trained):
        context, weights = broadcast.context, trained.weights
        noise = torch.randn(len(weights.parameters), generator=context.generator("drift"))
        drift = state.get("drift", 0) + 1e-3 * (len(context.device_class) + context.model_version) * noise
        return fedrig.Reply(fedrig.Weights(weights.parameters + drift, weights.buffers)), {"drift": drift}


class Lookahead(fedrig.FedAvg):
    """Each round broadcasts another model than the server's, and a vector of its own."""

    def broadcast(self, model, round_number):
        ahead = model.parameters + self.server_state.get("move", torch.zeros(1)).float() / 2
        pull = torch.tensor([0.1 * round_number])
        return fedrig.Broadcast(fedrig.Weights(ahead, model.buffers), {"pull": pull})

    def local_problem(self, broadcast, state):
        model = broadcast.model
        return fedrig.LocalProblem(model, pull=float(broadcast.vectors["pull"]), anchor=model.parameters)

    def combine(self, x, replies, population_weight):
        self.server_state["move"] = super().combine(x, replies, population_weight) - x
        return x + self.server_state["move"]
