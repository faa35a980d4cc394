"""FedPD (Zhang et al., 2021) for partial participation, where its update is FedDyn's with α = 1/η.

Each step is corrected by λ_i + (y − x)/η. The server keeps λ, the population's mean of the duals λ_i.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from fedrig_core.algorithms.fedavg import Broadcast, FedAvg, Reply, State, model_of, summed_moves
from fedrig_core.errors import ExperimentError
from fedrig_core.experiment.schema import Experiment
from fedrig_core.learning.training import LocalProblem, Trained


class FedPD(FedAvg):
    name = "fedpd"
    label = "FedPD (FedDyn's update)"
    state_vectors = 1
    _takes_combiner = True

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        check_eta(self.settings.eta)

    def local_problem(self, broadcast: Broadcast, state: State) -> LocalProblem:
        model = model_of(broadcast)
        return LocalProblem(
            model, pull=1 / self.settings.eta, anchor=model.parameters, shift=state.get("dual")
        )

    def reply(self, broadcast: Broadcast, state: State, trained: Trained) -> tuple[Reply, State]:
        reply = Reply(trained.weights)
        return reply, self.state_as_sent(broadcast, state, reply, {})

    def state_as_sent(self, broadcast: Broadcast, state: State, sent: Reply, pending: State) -> State:
        moved = model_of(sent).parameters - model_of(broadcast).parameters
        return {**pending, "dual": state.get("dual", 0) + moved / self.settings.eta}

    def combine(self, x: Tensor, replies: Iterable[tuple[float, Reply]], population_weight: float) -> Tensor:
        eta = self.settings.eta
        moved, accepted_weight = summed_moves(x, replies)
        dual = self.server_state.get("dual", 0) + moved / (population_weight * eta)
        self.server_state["dual"] = dual
        return x + moved / accepted_weight + eta * dual


def check_eta(eta: float) -> None:
    if eta < (least := torch.finfo(torch.float32).tiny):
        raise ExperimentError(
            f"algorithm.eta = {eta:g} is too small: each step is multiplied by 1/eta, which overflows the "
            f"model's floats. Keep it well above {least:.1g}."
        )
