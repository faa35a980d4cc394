"""One device's local training: the same code on every fleet."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

# The functional forms: torch.optim's classes import the compiler, which costs 4 s and 70 MB a worker.
from torch.optim.adam import adam
from torch.optim.sgd import sgd

from fedrig_core import seeds
from fedrig_core.data.federated import Shard
from fedrig_core.experiment.schema import Experiment, Training
from fedrig_core.learning.weights import Layout, Weights

FORWARD_SHARE = 1 / 3  # of a step's work: the backward pass costs about twice the forward pass
ADAM_BETAS, ADAM_EPSILON = (0.9, 0.999), 1e-8


@dataclass(frozen=True)
class LocalProblem:
    """Train from `start`, adding `pull * (y - anchor) + shift` to each gradient before the optimiser."""

    start: Weights
    pull: float = 0.0
    anchor: Tensor | None = None
    shift: Tensor | None = None
    measure_loss: bool = False
    average_gradients: bool = False


@dataclass(frozen=True)
class Job:
    """Whose data a task trains on, in which round, and for how many steps."""

    device: int
    round_number: int
    steps: int


@dataclass(frozen=True)
class Trained:
    weights: Weights
    loss_before: float | None = None
    mean_gradient: Tensor | None = None


def sample_order(experiment: Experiment, job: Job, samples_held: int) -> NDArray[np.int64]:
    """A row of sample positions for each epoch that the job starts.

    The samples under the cap are drawn afresh each round, and shuffled again for each epoch.
    """
    training = experiment.training
    random = seeds.generator(experiment.seed, "batches", job.round_number, job.device)
    chosen = random.permutation(samples_held)[: training.samples_used(samples_held)]
    epochs = math.ceil(job.steps / training.steps_per_epoch(samples_held))
    return np.array([chosen, *(random.permutation(chosen) for _ in range(epochs - 1))])


def loss_pass_steps(training: Training, samples_held: int) -> float:
    """What measuring the loss on all local data costs, in training steps."""
    samples_per_step = training.samples_used(samples_held) / training.steps_per_epoch(samples_held)
    return FORWARD_SHARE * samples_held / samples_per_step


class Trainer:
    def __init__(self, module: nn.Module, experiment: Experiment) -> None:
        self.layout = Layout(module)
        self._module = module
        self._experiment = experiment
        self._parameters: list[Tensor] = [value for value in module.parameters() if value.requires_grad]

    def train(
        self,
        problem: LocalProblem,
        shard: Shard,
        job: Job,
        on_progress: Callable[[float], None] = lambda share_done: None,
    ) -> Trained:
        """`on_progress` hears the share of the work done before each piece. It may wait, or raise."""
        training, layout, parameters = self._experiment.training, self.layout, self._parameters
        layout.write(self._module, problem.start)
        head_start = loss_pass_steps(training, len(shard)) if problem.measure_loss else 0.0
        total = head_start + job.steps
        loss_before = None
        if problem.measure_loss:
            loss_before = self._mean_loss(shard, lambda share: on_progress(share * head_start / total))

        anchors = layout.split(problem.anchor) if problem.anchor is not None and problem.pull else None
        shifts = None if problem.shift is None else layout.split(problem.shift)
        gradient_sum = torch.zeros_like(problem.start.parameters) if problem.average_gradients else None
        sums = None if gradient_sum is None else layout.split(gradient_sum)
        optimise = _fresh_optimiser(parameters, training)
        self._module.train()
        for step, rows in enumerate(self._batches(job, len(shard))):
            on_progress((head_start + step) / total)
            inputs, labels = shard.batch(rows)
            loss = cross_entropy(self._module(inputs), labels, reduction=training.loss_reduction)
            gradients = list(torch.autograd.grad(loss, parameters, materialize_grads=True))
            with torch.no_grad():
                for index, (value, gradient) in enumerate(zip(parameters, gradients, strict=True)):
                    if training.weight_decay:
                        gradient.add_(value, alpha=training.weight_decay)
                    if sums:
                        sums[index].add_(gradient)
                    if anchors:
                        gradient.add_(value - anchors[index], alpha=problem.pull)
                    if shifts:
                        gradient.add_(shifts[index])
                optimise(gradients)
            del gradients
        mean_gradient = None if gradient_sum is None else gradient_sum.div_(job.steps)
        return Trained(layout.read(self._module), loss_before, mean_gradient)

    def _batches(self, job: Job, samples_held: int) -> Iterator[NDArray[np.int64]]:
        training = self._experiment.training
        order = sample_order(self._experiment, job, samples_held)
        for step in range(job.steps):
            epoch, batch = divmod(step, training.steps_per_epoch(samples_held))
            yield order[epoch, batch * training.batch_size : (batch + 1) * training.batch_size]

    @torch.no_grad()
    def _mean_loss(self, shard: Shard, on_progress: Callable[[float], None]) -> float:
        training = self._experiment.training
        self._module.eval()
        total = 0.0
        for first in range(0, len(shard), training.batch_size):
            on_progress(first / len(shard))
            inputs, labels = shard.batch(np.arange(first, min(first + training.batch_size, len(shard))))
            total += float(cross_entropy(self._module(inputs), labels, reduction="sum"))
        squared_norm = sum(float(value.square().sum()) for value in self._parameters)
        return total / len(shard) + training.weight_decay / 2 * squared_norm


def _fresh_optimiser(parameters: list[Tensor], training: Training) -> Callable[[list[Tensor]], None]:
    if training.optimizer == "adam":
        means, squares = ([torch.zeros_like(value) for value in parameters] for _ in range(2))
        steps = [torch.zeros(()) for _ in parameters]
        return lambda gradients: adam(
            parameters, gradients, means, squares, [], steps,
            amsgrad=False, beta1=ADAM_BETAS[0], beta2=ADAM_BETAS[1], lr=training.learning_rate,
            weight_decay=0, eps=ADAM_EPSILON, maximize=False,
        )  # fmt: skip
    velocities: list[Tensor | None] = [None] * len(parameters)
    return lambda gradients: sgd(
        parameters, gradients, velocities,
        momentum=training.momentum if training.optimizer == "momentum" else 0, lr=training.learning_rate,
        nesterov=training.nesterov, weight_decay=0, dampening=0, maximize=False,
    )  # fmt: skip
