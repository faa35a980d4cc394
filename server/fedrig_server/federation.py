"""An experiment made ready to run: its data, model, algorithm and devices, each checked against the rest."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from fedrig_core.algorithms import Algorithm
from fedrig_core.algorithms.fedavg import Broadcast
from fedrig_core.boards import places
from fedrig_core.compression.replies import Compressor, compressor_for
from fedrig_core.compression.soundness import check_compression, check_has_base
from fedrig_core.data.federated import FederatedData, Split
from fedrig_core.devices.planner import Planner
from fedrig_core.devices.population import Population
from fedrig_core.devices.step_time import StepTimes
from fedrig_core.devices.task import Payload
from fedrig_core.errors import ExperimentError
from fedrig_core.experiment.schema import Experiment
from fedrig_core.learning.cores import ThreadPool, usable_cores
from fedrig_core.learning.evaluation import Scores, evaluate
from fedrig_core.learning.sample_loss import check_sample_losses, needs_loss_rms
from fedrig_core.learning.spares import build_with_spares
from fedrig_core.learning.traits import traits_of
from fedrig_core.learning.weights import Layout, Weights, saved_tensors
from fedrig_core.selection.lookup import build_selector
from fedrig_core.tasks.base import LearningTask
from fedrig_core.user_code.checked_algorithm import with_checks
from fedrig_core.user_code.lookup import build_algorithm, find_task
from fedrig_core.user_code.rehearsal import rehearse
from fedrig_server.rounds.protocol import minimum_online

DIVERGED_RATIO = 10
_CHECKED_WINDOWS = 20_000
_MOST_COUNTED_LABELS = 100


@dataclass(frozen=True)
class Federation:
    experiment: Experiment
    task: LearningTask
    module: nn.Module
    layout: Layout
    initial_model: Weights
    data: FederatedData | None  # None in a timing-only run
    algorithm: Algorithm
    population: Population
    step_times: StepTimes
    planner: Planner
    unseen: tuple[int, ...] = field(
        default=(), kw_only=True
    )  # boards whose data is their own, and not `data`'s
    spare_modules: Sequence[nn.Module] = field(default=(), kw_only=True)  # for the crew's other threads

    @cached_property
    def crew(self) -> ThreadPool:
        is_plain = traits_of(self.module).is_plain
        return ThreadPool(
            usable_cores(self.experiment.fleet.cores) if is_plain else 1 + len(self.spare_modules)
        )

    @property
    def memory_bytes(self) -> dict[str, int]:
        """Of the classes that have a limit, and devices."""
        population = self.population
        used = {name: each for name, each in population.classes.items() if population.class_counts[name]}
        return {name: round(each.memory_mb * 1e6) for name, each in used.items() if each.memory_mb}

    def memory_warning(self, problem: str) -> str:
        classes = ", ".join(self.memory_bytes)
        return f"The memory limit of {classes} is not enforced, so no device runs out: {problem}."

    def samples_used(self, device: int) -> int:
        return self._samples_used(self.population.train_counts.item(device))

    @cached_property
    def _samples_used(self) -> Callable[[int], int]:
        return cache(self.experiment.training.samples_used)

    def class_samples(self) -> dict[str, int]:
        totals = dict.fromkeys(self.population.classes, 0)
        for device, name in enumerate(self.population.class_of):
            totals[name] += self.samples_used(device)
        return totals

    def label_samples(self, devices: Sequence[int] | slice) -> list[float]:
        """How many samples of each label these devices use in a round. Under a cap, on average."""
        totals: list[float] = self._labels_used[devices].sum(axis=0).round(2).tolist()
        return totals

    @cached_property
    def _labels_used(self) -> NDArray[np.float64]:
        held, cap = self.population.train_counts, self.experiment.training.max_samples
        counts = (
            self.data.train.label_counts(_MOST_COUNTED_LABELS)
            if self.data and self.data.train.offsets[-1]
            else None
        )
        if counts is None:
            return np.zeros((len(held), 0))
        counts[list(self.unseen)] = 0
        return counts * (np.minimum(held, held if cap is None else cap) / held)[:, None]

    def population_weight(self) -> float:
        """Σ a_i over every device, selected or not."""
        sizes, devices = np.unique(self.population.train_counts, return_counts=True)
        weights = [
            self.algorithm.weight(self.experiment.training.samples_used(size)) for size in sizes.tolist()
        ]
        return float(np.dot(weights, devices))

    @cached_property
    def compressor(self) -> Compressor | None:
        return compressor_for(self.algorithm, self.layout.parameter_count)

    def payload(self, broadcast: Broadcast) -> Payload:
        if self.compressor:
            check_has_base(self.algorithm, broadcast)
        down = sum(vector.nbytes for vector in broadcast.vectors.values())
        return Payload(
            down + (self.initial_model.nbytes if broadcast.model is not None else 0),
            self.upload_bytes(broadcast.wants_model),
        )

    def upload_bytes(self, with_model: bool = True) -> int:
        model = self.initial_model
        vector_bytes = self.compressor.vector_bytes if self.compressor else model.parameters.nbytes
        model_bytes = vector_bytes + model.nbytes - model.parameters.nbytes
        return len(self.algorithm.reply_vectors) * vector_bytes + (model_bytes if with_model else 0)

    def first_payload(self) -> Payload:
        return self.payload(self.algorithm.broadcast(self.initial_model, 1))

    @cached_property
    def seen_test(self) -> Split | None:
        if self.data is None:
            return None
        return places.without(self.data.test, list(self.unseen)) if self.unseen else self.data.test

    def evaluate(self, model: Weights) -> Scores | None:
        if self.seen_test is None:
            return None
        self.layout.write(self.module, model)
        seed, objective = self.experiment.seed, self.task.objective
        return evaluate(self.module, self.seen_test, self.crew, seed, objective, self.spare_modules)

    def has_diverged(self, scores: Scores, untrained: Callable[[], Scores | None]) -> bool:
        """`untrained` scores the initial model as the fleet does, since boards may hold some of the data."""
        if self.data is None or not scores.evaluated_devices:
            return False
        if scores.loss is None:
            return True
        if scores.loss <= DIVERGED_RATIO or (first := untrained()) is None:
            return False
        is_comparable = first.evaluated_devices >= scores.evaluated_devices
        return is_comparable and scores.loss > DIVERGED_RATIO * (first.loss or 0.0)

    def state_dict(self, model: Weights) -> dict[str, Tensor]:
        self.layout.write(self.module, model)
        return {name: value.clone().contiguous() for name, value in saved_tensors(self.module).items()}

    def disk_bytes(self) -> int:
        """The most that a run keeps on disk: a round's updates, and the devices' state, each twice over."""
        if self.data is None:
            return 0
        experiment, model = self.experiment, self.initial_model
        updates = experiment.invited * (1 + len(self.algorithm.reply_vectors))
        if experiment.is_asynchronous:  # each task in flight may also hold a version of the model
            updates = 2 * (experiment.select + experiment.algorithm.buffer)
        devices_seen = min(experiment.data.devices, experiment.invited * experiment.rounds)
        return (1 + 2 * updates + 2 * devices_seen * self.algorithm.state_vectors) * model.nbytes

    def check_fits(self, folder: Path) -> None:
        existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
        needed, free = self.disk_bytes(), shutil.disk_usage(existing).free
        if needed > free:
            raise ExperimentError(
                f"this run may need {needed / 1e6:,.1f} MB for updates and device state, and the disk of "
                f"{existing} has {free / 1e6:,.1f} MB free. Make space, choose another --out, or lower "
                "data.devices or round.select."
            )


def assemble(experiment: Experiment, data_root: Path) -> Federation:
    """`experiment` is resolved, and its data is prepared unless the run is timing-only."""
    task = find_task(experiment)
    data = None if experiment.fleet.timing_only else places.load_data(experiment, task, data_root)
    counts, names = (data.train.counts, data.device_names) if data else (task.train_counts(experiment), ())
    if experiment.fleet.boards:
        counts = np.maximum(counts, 1)  # until a board with its own data has registered
    population = Population(experiment, counts, names)
    threads = min(usable_cores(experiment.fleet.cores), experiment.invited) if data else 1
    module, spares = build_with_spares(partial(task.build_model, experiment), task.objective, threads)
    algorithm = build_algorithm(experiment)
    if experiment.flower.strategy:
        from fedrig_server.flower.stock import with_stock_strategy  # the simulator does without Flower

        algorithm = with_stock_strategy(algorithm)
    layout, step_times = Layout(module), StepTimes(experiment, task, module, population)
    initial_model = layout.read(module)
    algorithm = with_checks(algorithm, initial_model, layout.shapes)
    planner = Planner(experiment, population, step_times, algorithm.measures_loss)
    federation = Federation(
        experiment,
        task,
        module,
        layout,
        initial_model,
        data,
        algorithm,
        population,
        step_times,
        planner,
        spare_modules=spares,
    )
    rehearse(experiment, initial_model, layout.shapes, population.class_of)
    if federation.compressor:
        check_compression(algorithm, federation.compressor, federation.initial_model)
    build_selector(experiment)
    if needs_loss_rms(experiment):
        check_sample_losses(task.objective)
    _check_batches_of_one(federation)
    _check_deadline_can_be_met(federation)
    check_enough_come_online(federation)
    return federation


def _check_batches_of_one(federation: Federation) -> None:
    error, training = traits_of(federation.module).one_sample_error, federation.experiment.training
    if error is None or federation.data is None:
        return
    for device, held in enumerate(federation.data.train.counts.tolist()):
        counts = training.samples_used(held), held if federation.algorithm.measures_loss else 0
        if any(count and (count - 1) % training.batch_size == 0 for count in counts):
            raise ExperimentError(
                f"the model fails on a batch of one sample ({error}), and device {device} would get one from "
                f"its {held:,} samples. Change training.batch_size or training.max_samples, or the model."
            )
    if 1 in federation.data.test.counts:
        federation.evaluate(federation.initial_model)  # which says so now, if it has to test a lone sample


def _check_deadline_can_be_met(federation: Federation) -> None:
    experiment, payload = federation.experiment, federation.first_payload()
    changes = [first for first in map(int, experiment.round.deadline_schedule) if first <= experiment.rounds]
    cutoff_s = max(experiment.cutoff_s(first) or float("inf") for first in (1, *changes))
    fastest_s = float("inf")
    for device in range(experiment.data.devices):
        fastest_s = min(fastest_s, federation.planner.luckiest_s(device, payload))
        if fastest_s <= cutoff_s:
            return
    raise ExperimentError(
        f"no device can meet round.deadline_s = {cutoff_s:g}: the fastest needs {fastest_s:.3g} s even with "
        "luck. Raise the deadline, or lower training.epochs or training.max_samples."
    )


def check_enough_come_online(federation: Federation) -> None:
    """Until a round finds enough devices, each lasts one window, so the first such round is known now."""
    experiment = federation.experiment
    needed, most = minimum_online(experiment, federation.algorithm.needs_everyone), 0
    rounds = min(experiment.rounds, _CHECKED_WINDOWS)
    for round_number in range(1, rounds + 1):
        most = max(most, federation.population.count_online(round_number * experiment.round.window_s))
        if most >= needed:
            return
    found = f"at most {most} of the {experiment.data.devices} devices are" if most else "nobody is"
    raise ExperimentError(
        f"in the trace '{experiment.population.trace}', {found} online in any of the first {rounds:,} "
        f"rounds, and a round needs {needed}. Change population.trace or population.start_s, add devices, "
        "or lower round.min_select."
    )
