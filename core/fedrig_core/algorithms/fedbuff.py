"""FedBuff (Nguyen et al., 2022) is FedAvg under the buffer schedule, with equal weights and a server rate.

    x ← x + (γ_g / B) Σ (y_i − x_start) / √(1 + τ_i)

The schedule collects the B updates, and the default staleness rule divides by the root.
"""

from collections.abc import Iterable

from torch import Tensor

from fedrig_core.algorithms.fedavg import FedAvg, Reply


class FedBuff(FedAvg):
    """Steps by `server_learning_rate` times the unweighted mean of a buffer's moves."""

    name = "fedbuff"
    label = "FedBuff"
    _takes_combiner = True

    def combine(self, x: Tensor, replies: Iterable[tuple[float, Reply]], population_weight: float) -> Tensor:
        return x + self._combine_moves(x, replies, self.settings.server_learning_rate)

    def weight(self, samples: int) -> float:
        return 1
