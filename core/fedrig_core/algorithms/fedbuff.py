"""FedBuff (Nguyen et al., 2022): asynchronous FedAvg, which moves the model whenever B updates have come.

    x ← x + (γ_g / B) Σ (y_i − x_start) / √(1 + τ_i)

where τ_i counts the model's versions since device i downloaded x_start. The devices' half is FedAvg's.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor

from fedrig_core.algorithms.fedavg import FedAvg, Reply, Update, model_of
from fedrig_core.learning.weights import Weights


@dataclass(frozen=True)
class Buffered:
    update: Update
    start: Weights
    staleness: int


class FedBuff(FedAvg):
    name = "fedbuff"
    label = "FedBuff"
    _takes_combiner = True

    def aggregate_buffer(self, model: Weights, buffer: Iterable[Buffered]) -> Weights:
        x = model.parameters.double()

        def from_x(each: Buffered) -> Update:
            trained = model_of(each.update.reply)
            move = (trained.parameters.double() - each.start.parameters) / math.sqrt(1 + each.staleness)
            return Update(Reply(Weights(x + move, trained.buffers)), each.update.samples)

        return self.aggregate(model, map(from_x, buffer), self.experiment.data.devices)

    def combine(self, x: Tensor, replies: Iterable[tuple[float, Reply]], population_weight: float) -> Tensor:
        return x + self._combine_moves(x, replies, self.settings.server_learning_rate)

    def weight(self, samples: int) -> float:
        return 1
