"""FedProx (Li et al., 2020): each step is also pulled toward the global model, by μ(y − x)."""

from fedrig_core.algorithms.fedavg import Broadcast, FedAvg, State, model_of
from fedrig_core.learning.training import LocalProblem


class FedProx(FedAvg):
    """Keeps each device's training near the global model."""

    name = "fedprox"
    label = "FedProx"

    def local_problem(self, broadcast: Broadcast, state: State) -> LocalProblem:
        model = model_of(broadcast)
        return LocalProblem(model, pull=self.settings.mu, anchor=model.parameters)
