"""Trains a round's devices on every core: in stacks if the model is a chain, or else one by one."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial

import torch

from fedrig_core.learning.cores import ThreadPool
from fedrig_core.learning.frozen_base import constant_parameters
from fedrig_core.learning.randomness import CPU, unless_it_draws
from fedrig_core.learning.training import Job, LocalProblem, Trained, Trainer
from fedrig_core.learning.traits import traits_of
from fedrig_core.learning.weights import Layout
from fedrig_core.memory import release_freed_memory
from fedrig_core.user_code.lookup import data_manifest_of
from fedrig_server.federation import Federation
from fedrig_server.simulator.batched import BatchedTrainer
from fedrig_server.simulator.chain import NotAChain, find_chain

# The values in a stack: its weights and one step's activations. A core's cache should hold them.
_CPU_STACK_VALUES, _GPU_STACK_VALUES = 500_000, 20_000_000
# In a batch. Each kept update then leaves a gap of that size in glibc's heap, which grows with the cohort.
_LARGE_OUTPUT_VALUES = 250_000


class CohortTrainer:
    """Trains many jobs on a pool of threads. No result depends on the number of threads."""

    def __init__(self, federation: Federation, processor: torch.device) -> None:
        assert federation.data is not None
        experiment, data, objective = federation.experiment, federation.data.train, federation.task.objective
        self._experiment, self._data, self._objective = experiment, data, objective
        self._processor = processor
        # A model that is not plain trains in these modules themselves, so a GPU gets one of its own.
        if processor == CPU:
            self._pool, self._modules = federation.threads, [federation.module, *federation.spare_modules]
        else:
            self._pool, self._modules = ThreadPool(1), [federation.task.build_model(experiment)]
        self._trainers: dict[int, Trainer] = {}  # by thread
        self._batched: BatchedTrainer | None = None
        self._stack_size = 1
        training = experiment.training
        batch = min(training.batch_size, training.samples_used(int(data.counts.max())))
        outputs = batch * math.prod(traits_of(self._modules[0]).output_shape or ())
        self._leaves_gaps = outputs > _LARGE_OUTPUT_VALUES
        self.method = "one by one"
        # Only a user who wrote the model can act on the reason. A CSV table's model is fedrig's.
        is_own = experiment.has_own_task and not data_manifest_of(experiment).feature_names
        if not data.is_one_array:
            if is_own:
                self.method += ", as the samples have several inputs or are read lazily"
            return
        if not objective.is_cross_entropy or training.max_gradient_norm is not None:
            if is_own or training.max_gradient_norm is not None:
                self.method += (
                    ". Several train at once only with the cross-entropy loss and no gradient clipping"
                )
            return
        try:
            chain = find_chain(self._modules[0], tuple(data.take(slice(0, 1))[0].shape[1:]))
        except NotAChain as reason:
            if is_own:
                self.method += (
                    ". Several train at once only if the model is a plain chain of linear layers, "
                    f"and this one is not ({reason})"
                )
        else:
            layout = Layout(self._modules[0])
            self._batched = BatchedTrainer(chain, layout, experiment, data, processor)
            values = sum(shape.numel() + batch * shape[-1] for shape in layout.shapes.values())
            most_values = _CPU_STACK_VALUES if processor == CPU else _GPU_STACK_VALUES
            self._stack_size = max(1, most_values // values)
            at_once = min(self._stack_size, experiment.select)
            self.method = f"up to {at_once} at once, as batched matrix products"

    def train(
        self,
        jobs: Sequence[Job],
        problem_of: Callable[[Job], LocalProblem],
        deliver: Callable[[list[Job], list[Trained]], None],
    ) -> None:
        """Trains the jobs, and delivers each stack's results together.

        The pool's threads call both functions, so only current work is in memory.
        """
        # Longest first: the cores end together, and a stack's jobs are alike.
        ordered, size = sorted(jobs, key=lambda job: -job.steps), self._stack_size

        unseeded: list[tuple[list[Job], list[LocalProblem] | None]] = []
        is_watched = self._pool.size > 1 and not self._batched and not traits_of(self._modules[0]).is_plain

        def train_stack(thread: int, stack: list[Job], problems: list[LocalProblem] | None = None) -> None:
            problems = problems or [problem_of(job) for job in stack]
            train = partial(self._train, thread, problems, stack)
            if (results := unless_it_draws(train) if is_watched else train()) is None:
                unseeded.append((stack, problems))
                return
            deliver(stack, results)
            if self._leaves_gaps:
                release_freed_memory()

        self._pool.map(
            lambda thread, stack: unseeded.append((stack, None)) if unseeded else train_stack(thread, stack),
            [ordered[first : first + size] for first in range(0, len(ordered), size)],
        )
        if unseeded:  # the model draws now and then, which its trial did not show
            self._pool, is_watched = ThreadPool(1), False
            self._pool.map(lambda thread, work: train_stack(thread, *work), unseeded)

    def _train(self, thread: int, problems: list[LocalProblem], jobs: list[Job]) -> list[Trained]:
        if self._batched:
            return self._batched.train(problems, jobs, self._pool.check_wanted)
        if thread not in self._trainers:
            is_plain = traits_of(self._modules[0]).is_plain
            shared = {id(value): value for value in constant_parameters(self._modules[0]).values()}
            module = copy.deepcopy(self._modules[0], shared) if is_plain else self._modules[thread]
            self._trainers[thread] = Trainer(module.to(self._processor), self._experiment, self._objective)
        (problem,), (job,) = problems, jobs
        shard, beside_others = self._data.shard(job.device), self._pool.size > 1
        return [self._trainers[thread].train(problem, shard, job, self._pool.check_wanted, beside_others)]
