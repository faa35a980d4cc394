"""FedPD as published (Zhang et al., 2021, Algorithms 2 and 3): every device trains in every round.

A device keeps its iterate y_i, its anchor z_i and its dual λ_i. One coin decides whether the round ends
with an exchange. If it does, the anchors go up, and their mean comes down with the next round's task.
"""

from collections.abc import Iterable

import torch

from fedrig_core import seeds
from fedrig_core.algorithms.fedavg import Broadcast, FedAvg, Reply, State, Update
from fedrig_core.algorithms.fedpd import check_eta
from fedrig_core.experiment.schema import Experiment
from fedrig_core.learning.training import LocalProblem, Trained
from fedrig_core.learning.weights import Weights

_BUFFER = "buffer/"


class FaithfulFedPD(FedAvg):
    """Lets every device train on from its own model, and averages their anchors in some rounds."""

    name = "fedpd_faithful"
    label = "FedPD (faithful)"
    state_vectors = 3
    needs_everyone = True
    _takes_combiner = True

    def __init__(self, experiment: Experiment) -> None:
        super().__init__(experiment)
        check_eta(self.settings.eta)
        self._exchanging = True

    def local_problem(self, broadcast: Broadcast, state: State) -> LocalProblem:
        anchor = _anchor(broadcast, state)
        return LocalProblem(
            Weights(state.get("iterate", anchor.parameters), anchor.buffers),
            pull=1 / self.settings.eta,
            anchor=anchor.parameters,
            shift=state.get("dual"),
        )

    def reply(self, broadcast: Broadcast, state: State, trained: Trained) -> tuple[Reply, State]:
        eta, iterate, buffers = self.settings.eta, trained.weights.parameters, trained.weights.buffers
        dual = state.get("dual", 0) + (iterate - _anchor(broadcast, state).parameters) / eta
        anchor = iterate + eta * dual
        pending = {"iterate": iterate, "anchor": anchor, "dual": dual}
        pending |= {_BUFFER + name: value for name, value in buffers.items()}
        return Reply(Weights(anchor, buffers) if broadcast.wants_model else None), pending

    def exchanges_in(self, round_number: int) -> bool:
        coin = seeds.draw_uniform(self.experiment.seed, "exchange", round_number)
        return coin >= self.settings.skip_probability

    def broadcast(self, model: Weights, round_number: int) -> Broadcast:
        self._exchanging = self.exchanges_in(round_number)
        return Broadcast(
            None if self.server_state.get("anchors_are_current") else model, wants_model=self._exchanging
        )

    def aggregate(self, model: Weights, updates: Iterable[Update], population_weight: float) -> Weights:
        self.skip_aggregation()
        return super().aggregate(model, updates, population_weight) if self._exchanging else model

    def skip_aggregation(self) -> None:
        self.server_state["anchors_are_current"] = torch.tensor(not self._exchanging)


def _anchor(broadcast: Broadcast, state: State) -> Weights:
    if broadcast.model is not None:
        return broadcast.model
    buffers = {name.removeprefix(_BUFFER): value for name, value in state.items() if name.startswith(_BUFFER)}
    return Weights(state["anchor"], buffers)
