"""Calls a user's algorithm and parts on made-up updates, so that their faults show before the run starts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import cycle, islice

import torch
from torch import Tensor

from fedrig_core.aggregation.combiners import UserCombiner
from fedrig_core.aggregation.optimizers import Stepper
from fedrig_core.aggregation.screening import Fault
from fedrig_core.aggregation.staleness import Staleness
from fedrig_core.algorithms.fedavg import Broadcast, Reply
from fedrig_core.compression.replies import Compressor, compressor_for
from fedrig_core.context import Context
from fedrig_core.devices.local_task import LocalTask
from fedrig_core.experiment.schema import Experiment
from fedrig_core.learning.training import Job, Trained
from fedrig_core.learning.weights import Weights
from fedrig_core.loading.soundness import check_has_base
from fedrig_core.user_code.checked_algorithm import CheckedAlgorithm
from fedrig_core.user_code.hook_values import ReadOnce
from fedrig_core.user_code.hook_variables import SERVER_MEMBERS
from fedrig_core.user_code.lookup import build_algorithm, path_of
from fedrig_core.user_code.source import load_source

_MOST_DISTINCT_REPLIES = 16  # they are all in memory, so a larger cohort repeats them


def rehearse(
    experiment: Experiment, model: Weights, shapes: Mapping[str, torch.Size], class_of: Sequence[str]
) -> None:
    """Plays one round, whose updates come from devices of the classes `class_of`.

    It works on instances of its own, so that the run starts without the made-up updates.
    """
    if not any(key.startswith("algorithm.") for key in experiment.own_parts):
        return
    now = Context(seed=experiment.seed, round=1, model_version=0, shapes=shapes)
    tasks = [replace(now, device=device, device_class=name) for device, name in enumerate(class_of)]
    x, draws = model.parameters.double(), now.generator("rehearsal")

    def made_up_move() -> Tensor:
        return 0.01 * torch.randn(x.shape, generator=draws, dtype=x.dtype)

    if experiment.has_own_algorithm:
        _rehearse_algorithm(experiment, model, tasks)
    staleness = Staleness(experiment)
    for versions in 1, 2, 3:
        staleness.drops(replace(tasks[0], staleness=versions))
    if "algorithm.combiner" in experiment.own_parts:
        replies = ((1.0, Reply(Weights(x + made_up_move()), context=task)) for task in tasks)
        UserCombiner(experiment).combine(now, x, replies)
    if "algorithm.server_optimizer" in experiment.own_parts:
        stepper = Stepper(experiment)
        for version in 0, 1:  # the second step reads the state of the first
            stepper.step(x, made_up_move(), replace(now, round=version + 1, model_version=version))


def _rehearse_algorithm(experiment: Experiment, model: Weights, tasks: Sequence[Context]) -> None:
    vector, own = model.parameters, build_algorithm(experiment)
    own.parameter_shapes = dict(tasks[0].shapes)
    algorithm = CheckedAlgorithm(own, model)
    compressor = compressor_for(algorithm, len(vector))
    with load_source(path_of(experiment.algorithm.name)).running(), algorithm.memory.as_at_first():
        attributes = {name: (value, repr(value)) for name, value in vars(own).items()}
        broadcast = algorithm.broadcast(model, 1)
        if compressor:
            check_has_base(algorithm, broadcast)
        replies = [
            _made_up_reply(algorithm, replace(broadcast, context=task), compressor)
            for task in tasks[:_MOST_DISTINCT_REPLIES]
        ]
        if experiment.algorithm.combiner in (None, "mean"):
            weighted = ((1.0, reply) for reply in islice(cycle(replies), len(tasks)))
            algorithm.combine(vector.double(), ReadOnce(weighted, "replies"), experiment.data.devices)
        # Neither a checkpoint nor a device's next worker would have them.
        for name, value in vars(own).items():
            before, shown = attributes.get(name, (None, ""))
            if name not in SERVER_MEMBERS and (value is not before or repr(value) != shown):
                raise ValueError(
                    f"it remembers self.{name}. Keep that in self.server_state, or in a device's state"
                )


def _made_up_reply(algorithm: CheckedAlgorithm, broadcast: Broadcast, compressor: Compressor | None) -> Reply:
    assert broadcast.context and broadcast.context.device is not None
    task = LocalTask(algorithm, Job(broadcast.context.device, 1, 1), broadcast, {})
    problem = task.local_problem()
    trained = Trained(
        Weights(problem.start.parameters + 0.01, problem.start.buffers),
        1.0 if problem.measure_loss else None,
        torch.ones_like(problem.start.parameters) if problem.average_gradients else None,
    )
    if isinstance(answer := task.make_reply(trained, compressor), Fault):
        raise ValueError(answer.explanation)
    if len(answer.pending) > algorithm.state_vectors:
        raise ValueError(f"its devices keep state, so it needs state_vectors = {len(answer.pending)}")
    return replace(answer.reply, context=broadcast.context)
