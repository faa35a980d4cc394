"""One exchange of a user's algorithm, without training, to see that it does what it declares.

Transfer times are planned from the declarations, so a vector that is sent but not declared would travel free.
"""

from typing import Self

import torch

from fedrig_core.algorithms.fedavg import Reply
from fedrig_core.experiment.schema import Experiment
from fedrig_core.learning.training import Trained
from fedrig_core.learning.weights import Weights
from fedrig_core.own.lookup import build_algorithm, path_of
from fedrig_core.own.source import load_source


def rehearse(experiment: Experiment, model: Weights) -> None:
    vector = model.parameters
    with load_source(path_of(experiment.algorithm.name)).running():
        algorithm = build_algorithm(experiment)
        attributes = {name: (value, repr(value)) for name, value in vars(algorithm).items()}
        broadcast = algorithm.broadcast(model, 1)
        problem = algorithm.local_problem(broadcast, {})
        if problem.measure_loss != algorithm.measures_loss:
            raise ValueError("measure_loss takes time, so the class's measures_loss should say the same")
        trained = Trained(
            Weights(problem.start.parameters + 0.01, model.buffers),
            1.0 if problem.measure_loss else None,
            torch.ones_like(vector) if problem.average_gradients else None,
        )
        reply, state = algorithm.reply(broadcast, {}, trained)
        if set(reply.vectors) != set(algorithm.reply_vectors):
            raise ValueError(f"its reply carries vectors, so it needs reply_vectors = {tuple(reply.vectors)}")
        if state and experiment.compression.kind != "none":
            state = algorithm.state_as_sent(broadcast, {}, reply, state)
        if len(state) > algorithm.state_vectors:
            raise ValueError(f"its devices keep state, so it needs state_vectors = {len(state)}")
        for name, value in (*broadcast.vectors.items(), *reply.vectors.items(), *state.items()):
            if (value.shape, value.dtype) != (vector.shape, vector.dtype):
                raise ValueError(f"the vector {name!r} should have the shape and the type of the parameters")
        replies = _ReadOnce(reply, experiment.select)  # a robust rule needs several
        if algorithm.combine(vector.double(), replies, experiment.data.devices).shape != vector.shape:
            raise ValueError("combine should return a vector like x")
        # Neither a checkpoint nor a device's next worker would have them.
        for name, value in vars(algorithm).items():
            before, shown = attributes.get(name, (None, ""))
            if name not in ("diagnostics", "server_state") and (value is not before or repr(value) != shown):
                raise ValueError(
                    f"it remembers self.{name}. Keep that in self.server_state, or in a device's state"
                )
        if not all(isinstance(value, torch.Tensor) for value in algorithm.server_state.values()):
            raise ValueError("self.server_state should hold tensors only. Wrap a number in torch.tensor")
        if not all(isinstance(value, float | int) for value in algorithm.diagnostics.values()):
            raise ValueError("self.diagnostics should hold floats only. Wrap a tensor in float")


class _ReadOnce:
    """A second pass over a round's replies would find none, and the model would quietly stay as it is."""

    def __init__(self, reply: Reply, count: int) -> None:
        self._reply, self._left = reply, count

    def __iter__(self) -> Self:
        if self._left < 0:
            raise ValueError("combine reads its replies twice. Start it with: replies = list(replies)")
        return self

    def __next__(self) -> tuple[float, Reply]:
        self._left -= 1
        if self._left < 0:
            raise StopIteration
        return 1.0, self._reply
