"""Turns a round's accepted updates into the next model."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from torch import Tensor

from fedrig_core.algorithms.fedavg import FedAvg, Update, model_of
from fedrig_core.context import Context
from fedrig_core.learning.weights import Weights


@dataclass(frozen=True, slots=True)
class Contribution:
    """An accepted update, with where it came from."""

    update: Update
    start: Weights  # the server's model when the task began
    context: Context  # the task's: its device, and the round and the model version in which it began


class ServerRule:
    """The algorithm's server half, joined with the experiment's staleness rule, combiner and optimiser."""

    def __init__(self, algorithm: FedAvg, population_weight: float) -> None:
        self._algorithm = algorithm
        self._population_weight = population_weight

    def is_too_stale(self, task: Context, now: Context) -> bool:
        """Returns whether an update that arrives `now` is to be discarded."""
        cap = self._algorithm.settings.max_staleness
        return cap is not None and now.model_version - task.model_version > cap

    def aggregate(self, model: Weights, contributions: Iterable[Contribution], now: Context) -> Weights:
        """Returns the next model. `contributions` is read once, in device order, so it may come from disk."""

        def from_model(each: Contribution) -> Update:
            if not (staleness := now.model_version - each.context.model_version):
                return each.update
            trained = model_of(each.update.reply)
            move = (trained.parameters.double() - each.start.parameters) / math.sqrt(1 + staleness)
            moved = Weights(model.parameters.double() + move, trained.buffers)
            return replace(each.update, reply=replace(each.update.reply, model=moved))

        return self._algorithm.aggregate(model, map(from_model, contributions), self._population_weight)

    def save(self) -> dict[str, Tensor]:
        """Returns the parts' state for a checkpoint. The algorithm's `server_state` is saved beside it."""
        return {}

    def restore(self, tensors: dict[str, Tensor]) -> None:
        """Takes what `save` returned, which is empty in a checkpoint of a run without such parts."""
