"""Trains a model on one device's data. Every fleet uses this code."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedrig_core import seeds
from fedrig_core.data.federated import Shard
from fedrig_core.errors import InputError
from fedrig_core.experiment.schema import Experiment, Training
from fedrig_core.learning.convolution import fast_convolutions
from fedrig_core.learning.descent import Descent
from fedrig_core.learning.forward import Forward, lone_sample, seeded_throughout
from fedrig_core.learning.in_place import allows_in_place
from fedrig_core.learning.loss_total import LossTotal
from fedrig_core.learning.objective import CLASSIFICATION, Objective
from fedrig_core.learning.randomness import RandomStream
from fedrig_core.learning.sample_loss import LossTally, measures_loss_rms, needs_loss_rms
from fedrig_core.learning.traits import traits_of
from fedrig_core.learning.weights import Layout, Weights

FORWARD_SHARE = 1 / 3  # of a step's work: the backward pass costs about twice the forward pass


@allows_in_place
@dataclass(frozen=True)
class LocalProblem:
    """Says how a device trains. With parameters y, it adds `pull * (y - anchor) + shift` to each gradient."""

    start: Weights
    """The model from which training starts."""
    pull: float = 0.0
    """The strength of the pull towards `anchor`, such as FedProx's μ."""
    anchor: Tensor | None = None
    """The parameters towards which training is pulled. Without them, there is no pull."""
    shift: Tensor | None = None
    """A vector that is added to every gradient, such as SCAFFOLD's correction."""
    measure_loss: bool = False
    """Whether to measure `Trained.loss_before`. It must equal the algorithm's `measures_loss`."""
    average_gradients: bool = False
    """Whether to compute `Trained.mean_gradient`."""


@dataclass(slots=True, unsafe_hash=True)  # only the planner changes one, and frozen is slow to build
class Job:
    """Says which device's data to train on, in which round, and for how many steps."""

    device: int
    round_number: int
    steps: int


@allows_in_place
@dataclass(frozen=True)
class Trained:
    """Holds the weights after local training, and whatever else was measured on the way."""

    weights: Weights
    """The model after training."""
    loss_before: float | None = None
    """The loss on the device's data before training, if `LocalProblem.measure_loss` asked for it."""
    mean_gradient: Tensor | None = None
    """The mean of the steps' raw gradients, if `LocalProblem.average_gradients` asked for it."""
    loss_rms: float | None = None
    """The root mean square of the samples' losses in training, if the selector needs it."""


def sample_order(experiment: Experiment, job: Job, samples_held: int) -> NDArray[np.int64]:
    """Returns a row of sample positions for each epoch that the job starts.

    The samples under the cap are drawn afresh each round, and shuffled again for each epoch.
    """
    (order,) = sample_orders(experiment, [job], [samples_held])
    return order.reshape(-1, experiment.training.samples_used(samples_held))


def sample_orders(
    experiment: Experiment, jobs: Sequence[Job], samples_held: Sequence[int]
) -> list[NDArray[np.int64]]:
    """Returns `sample_order` for many jobs of one round, each with its epochs end to end."""
    training, (round_number,) = experiment.training, {job.round_number for job in jobs}
    used = np.minimum(samples_held, training.max_samples or max(samples_held))
    epochs = np.ceil([job.steps for job in jobs] / np.ceil(used / training.batch_size)).astype(np.int64)
    lengths = samples_held + (epochs - 1) * used
    devices = np.array([job.device for job in jobs])
    keys = seeds.draw_runs(experiment.seed, "batches", round_number, devices, lengths)
    orders, first = [], 0
    for held, count, length in zip(samples_held, used.tolist(), lengths.tolist(), strict=True):
        order = keys[first : first + held].argsort()[:count]
        if length > held:
            later = keys[first + held : first + length].reshape(-1, count).argsort(axis=1)
            order = np.concatenate([order, order[later].ravel()])
        orders.append(order)
        first += length
    return orders


def loss_pass_steps(training: Training, samples_held: int, forward_share: float = FORWARD_SHARE) -> float:
    """Returns what measuring the loss on all local data costs, in training steps."""
    samples_per_step = training.samples_used(samples_held) / training.steps_per_epoch(samples_held)
    return forward_share * samples_held / samples_per_step


class Trainer:
    """Trains one module for any device. The module may be on a GPU, but weights come and go on the CPU."""

    def __init__(
        self, module: nn.Module, experiment: Experiment, objective: Objective = CLASSIFICATION
    ) -> None:
        self.layout = Layout(module)
        self._module = module
        self._experiment = experiment
        self._objective = objective
        self._measures_loss_rms = measures_loss_rms(experiment, objective)
        self._parameters: list[Tensor] = [value for value in module.parameters() if value.requires_grad]
        self._frozen = {name: value for name, value in module.named_parameters() if not value.requires_grad}
        self._processor = self._parameters[0].device
        # Adam would magnify the rounding that a spectrum leaves where a gradient is exactly zero.
        is_adam = experiment.training.optimizer == "adam"
        self._run_model = Forward(module, nullcontext() if is_adam else fast_convolutions(module))

    def train(
        self,
        problem: LocalProblem,
        shard: Shard,
        job: Job,
        on_progress: Callable[[float], None] = lambda share_done: None,
        beside_others: bool = False,
    ) -> Trained:
        """Trains for one job. `on_progress` is told the share done before each step, and may wait or raise.

        `beside_others` says that other threads train too, so the global generators cannot be seeded.
        """
        bits = seeds.draw_bits(self._experiment.seed, "model in training", job.round_number, job.device)
        with nullcontext() if beside_others else seeded_throughout(self._module, bits):
            return self._train(problem, shard, job, on_progress)

    def _train(
        self, problem: LocalProblem, shard: Shard, job: Job, on_progress: Callable[[float], None]
    ) -> Trained:
        training, layout, processor = self._experiment.training, self.layout, self._processor
        layout.write(self._module, problem.start)

        def stream(purpose: str) -> RandomStream | None:
            bits = seeds.draw_bits(self._experiment.seed, purpose, job.round_number, job.device)
            return self._run_model.stream(bits, processor)

        def parts(vector: Tensor | None) -> list[Tensor]:
            return [] if vector is None else layout.split(vector.to(processor))

        head_start = loss_pass_steps(training, len(shard)) if problem.measure_loss else 0.0
        total = head_start + job.steps
        loss_before = None
        if problem.measure_loss:
            loss_before = self._mean_loss(
                shard, stream("model in loss pass"), lambda share: on_progress(share * head_start / total)
            )
            if not traits_of(self._module).is_plain:
                layout.write(self._module, problem.start)

        gradient_sum = None
        if problem.average_gradients:
            gradient_sum = torch.zeros_like(problem.start.parameters, device=processor)
        anchors, shifts = parts(problem.anchor if problem.pull else None), parts(problem.shift)
        descent = Descent(training, self._parameters, problem.pull, anchors, shifts, parts(gradient_sum))
        draws = stream("model in training")
        judge = self._objective.loss if training.loss_reduction == "mean" else self._objective.summed_loss
        is_optional = not needs_loss_rms(self._experiment)
        tally = LossTally(self._objective, is_optional) if self._measures_loss_rms else None
        self._module.train()
        self._module.zero_grad()  # a task that was stopped may have left some
        for step, (rows, bits) in enumerate(self._batches(job, len(shard))):
            on_progress((head_start + step) / total)
            with lone_sample(self._module) if len(rows) == 1 else nullcontext():
                batch = self._forward(shard, rows, draws, bits)
                loss = judge(*batch)
                if tally:
                    tally.add(*batch, loss)
                del batch  # the outputs can be large, and the backward pass frees what it has used
                loss.backward()  # `autograd.grad` would skip some hooks, and fail in a reentrant checkpoint
            descent.step(take_gradients(self._parameters))
        del descent  # its buffers need not outlast the steps
        self._check_frozen_got_no_gradient()
        mean_gradient = None if gradient_sum is None else gradient_sum.div_(job.steps).cpu()
        return Trained(layout.read(self._module), loss_before, mean_gradient, tally.rms if tally else None)

    def _check_frozen_got_no_gradient(self) -> None:
        for name, value in self._frozen.items():
            if value.grad is not None:
                raise InputError(
                    f"The model unfreezes {name!r} as it trains, but devices send only what is trainable at "
                    "first. Build it trainable, and freeze it in forward() until it should train."
                )

    def _forward(
        self, shard: Shard, rows: NDArray[np.int64], draws: RandomStream | None, bits: int | None = None
    ) -> tuple[Tensor, Tensor]:
        inputs, targets = (values.to(self._processor) for values in shard.batch(rows, bits))
        return self._run_model(self._module, inputs, draws), targets

    def _batches(self, job: Job, samples_held: int) -> Iterator[tuple[NDArray[np.int64], int]]:
        """Yields the samples of each step, and the seed of its epoch's augmentation."""
        training = self._experiment.training
        order = sample_order(self._experiment, job, samples_held)
        bits = seeds.draw_bits(self._experiment.seed, "augmentation", job.round_number, job.device)
        for step in range(job.steps):
            epoch, batch = divmod(step, training.steps_per_epoch(samples_held))
            yield order[epoch, batch * training.batch_size : (batch + 1) * training.batch_size], bits + epoch

    @torch.no_grad()
    def _mean_loss(
        self, shard: Shard, draws: RandomStream | None, on_progress: Callable[[float], None]
    ) -> float:
        training = self._experiment.training
        self._module.eval()
        total = LossTotal(self._objective)
        for first in range(0, len(shard), training.batch_size):
            on_progress(first / len(shard))
            rows = np.arange(first, min(first + training.batch_size, len(shard)))
            total.add(*self._forward(shard, rows, draws))
        squared_norm = sum(float(value.square().sum()) for value in self._parameters)
        return total.mean() + training.weight_decay / 2 * squared_norm


def take_gradients(parameters: Sequence[Tensor]) -> list[Tensor | None]:
    """Takes each parameter's gradient from it. Parameters that are added together may share one."""
    seen, gradients = set(), list[Tensor | None]()
    for value in parameters:
        gradient, value.grad = value.grad, None
        if gradient is not None:
            gradient = gradient if gradient.layout == torch.strided else gradient.to_dense()
            address = gradient.untyped_storage().data_ptr()
            gradient = gradient.clone() if address in seen or 0 in gradient.stride() else gradient
            seen.add(address)
        gradients.append(gradient)
    return gradients
