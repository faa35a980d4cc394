"""One exchange of a user's algorithm, without training, so that its faults show before the run starts."""

from typing import Self

import torch

from fedrig_core.aggregation.screening import Fault
from fedrig_core.algorithms.fedavg import Reply
from fedrig_core.compression.replies import compressor_for
from fedrig_core.compression.soundness import check_has_base
from fedrig_core.devices.local_task import LocalTask
from fedrig_core.experiment.schema import Experiment
from fedrig_core.learning.training import Job, Trained
from fedrig_core.learning.weights import Weights
from fedrig_core.user_code.checked_algorithm import CheckedAlgorithm
from fedrig_core.user_code.hook_variables import SERVER_MEMBERS
from fedrig_core.user_code.lookup import build_algorithm, path_of
from fedrig_core.user_code.source import load_source


def rehearse(experiment: Experiment, model: Weights) -> None:
    """The hooks work on copies of the file's variables, so that the run starts without the made-up update."""
    vector = model.parameters
    algorithm = CheckedAlgorithm(own := build_algorithm(experiment), model)
    compressor = compressor_for(algorithm, len(vector))
    with load_source(path_of(experiment.algorithm.name)).running(), algorithm.memory.as_at_first():
        attributes = {name: (value, repr(value)) for name, value in vars(own).items()}
        broadcast = algorithm.broadcast(model, 1)
        if compressor:
            check_has_base(algorithm, broadcast)
        task = LocalTask(algorithm, Job(0, 1, 1), broadcast, {})
        problem = task.local_problem()
        trained = Trained(
            Weights(problem.start.parameters + 0.01, problem.start.buffers),
            1.0 if problem.measure_loss else None,
            torch.ones_like(vector) if problem.average_gradients else None,
        )
        if isinstance(answer := task.make_reply(trained, compressor), Fault):
            raise ValueError(answer.explanation)
        if len(answer.pending) > algorithm.state_vectors:
            raise ValueError(f"its devices keep state, so it needs state_vectors = {len(answer.pending)}")
        replies = _ReadOnce(answer.reply, experiment.select)  # a robust rule needs several
        algorithm.combine(vector.double(), replies, experiment.data.devices)
        # Neither a checkpoint nor a device's next worker would have them.
        for name, value in vars(own).items():
            before, shown = attributes.get(name, (None, ""))
            if name not in SERVER_MEMBERS and (value is not before or repr(value) != shown):
                raise ValueError(
                    f"it remembers self.{name}. Keep that in self.server_state, or in a device's state"
                )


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
