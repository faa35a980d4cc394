"""Times a task on this machine. `python -m fedrig_client.profiling HOME [SECONDS]` times a board's kit.

A task costs a fixed amount, and each of its steps another, plus so much a sample. Three kinds of task tell
these apart: many full batches, one full batch, and many short batches. They take turns, so that a board
that heats up slows all three alike.
"""

import math
import platform
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from fedrig_core.aggregation.screening import Fault
from fedrig_core.algorithms.fedavg import Update
from fedrig_core.data.federated import Shard
from fedrig_core.devices.local_task import LocalTask
from fedrig_core.devices.profiles import Normal, Timed
from fedrig_core.errors import FedrigError, InputError
from fedrig_core.experiment.schema import Experiment
from fedrig_core.learning.training import Job, Trainer
from fedrig_core.net import records
from fedrig_core.net.garbage import short_collections
from fedrig_core.tasks.base import LearningTask
from fedrig_core.user_code.checked_algorithm import with_checks
from fedrig_core.user_code.lookup import build_algorithm
from fedrig_core.userfiles import Table

SPAN_S = 1.0  # of one reading: ten periods of a CPU quota, which lets a short burst through unslowed
_LEAST_TURNS, _LEAST_STEPS = 3, 3
DoTask = Callable[[int, int], object]  # given its steps, and the samples in each


class StepProfile(Table):
    """Holds the measured time of a training step, with the task, model and machine that it is for."""

    task: str
    step_ms: Normal
    timed: Timed
    machine: str


def profile(
    experiment: Experiment, task: LearningTask, module: nn.Module, shard: Shard, seconds: float
) -> StepProfile:
    batch_size = experiment.training.batch_size
    with short_collections():
        step_ms, step_fixed_ms, task_fixed_ms = time_tasks(
            make_task_runner(experiment, task, module, shard), batch_size, seconds
        )
    timed = Timed(
        model=experiment.model or next(iter(task.models)),
        batch_size=batch_size,
        step_fixed_ms=step_fixed_ms,
        task_fixed_ms=task_fixed_ms,
    )
    return StepProfile(task=task.name, step_ms=step_ms, timed=timed, machine=_machine())


def time_tasks(
    do_task: DoTask, batch_size: int, seconds: float, now_s: Callable[[], float] = time.perf_counter
) -> tuple[Normal, float, float]:
    """Returns the milliseconds of a full step, of a step's fixed part, and of a task's fixed part."""

    def reading_ms(steps: int, samples: int) -> float:
        began_s, tasks = now_s(), 0
        while not tasks or now_s() - began_s < SPAN_S:
            do_task(steps, samples)
            tasks += 1
        return (now_s() - began_s) * 1e3 / tasks

    # Two samples at least, since batch normalisation does other work on one.
    short = min(batch_size, max(2, batch_size // 3))
    for samples in (batch_size, short):  # the first step of each shape loads and tunes its kernels
        do_task(1, samples)
    steps = _LEAST_STEPS
    while (took_ms := reading_ms(steps, batch_size)) < SPAN_S * 1e3 / 2:
        steps = math.ceil(steps * SPAN_S * 1e3 / took_ms)

    turns: list[tuple[float, float, float]] = []
    began_s = now_s()
    while len(turns) < _LEAST_TURNS or now_s() - began_s < seconds:
        turns.append((reading_ms(steps, batch_size), reading_ms(1, batch_size), reading_ms(steps, short)))
    long_ms, single_ms, short_ms = map(statistics.fmean, zip(*turns, strict=True))
    task_fixed_ms = min(max(0.0, (steps * single_ms - long_ms) / (steps - 1)), 0.99 * long_ms)
    step_ms = (long_ms - task_fixed_ms) / steps
    sample_ms = (long_ms - short_ms) / steps / (batch_size - short) if short < batch_size else 0.0
    step_fixed_ms = min(max(0.0, step_ms - batch_size * sample_ms), step_ms)
    spread = statistics.stdev(turn[0] for turn in turns) / long_ms
    return Normal(mean=step_ms, sd=step_ms * spread), step_fixed_ms, task_fixed_ms


def make_task_runner(experiment: Experiment, task: LearningTask, module: nn.Module, shard: Shard) -> DoTask:
    """Returns a function that does a worker's training phase, from the model's records to the update's."""
    torch.set_num_threads(1)  # as in a worker
    uncapped = experiment.training.model_copy(update={"max_samples": None})
    trainer = Trainer(module, experiment.model_copy(update={"training": uncapped}), task.objective)
    layout = trainer.layout
    algorithm = with_checks(build_algorithm(experiment), layout.read(module), layout.shapes)
    sent = algorithm.broadcast(layout.read(module), 1)
    content = records.write_arrays(layout, sent.model, sent.vectors)
    order = records.Order("profile", 1, "", None, device_class=experiment.population.uniform_class)
    content["config"] = records.write_order(order, sent.wants_model)
    full = experiment.training.batch_size
    epoch_steps = experiment.training.steps_per_epoch(len(shard))

    def do_task(steps: int, samples: int) -> object:
        _, broadcast = records.read_task(layout, content, experiment.seed, 0)
        job = Job(0, 1, steps)
        local_task = LocalTask(algorithm, job, broadcast, {})
        # The planner counts a pass for the loss by itself.
        problem = replace(local_task.local_problem(), measure_loss=False)
        held = full * epoch_steps if samples == full else samples
        trained = trainer.train(problem, _resized(shard, held), job)
        trained = replace(trained, loss_before=1.0 if algorithm.measures_loss else None)
        if isinstance(answer := local_task.make_reply(trained, None), Fault):
            raise InputError(f"{experiment.algorithm.name}: {answer.explanation}.")
        update = Update(answer.reply, held)
        return records.write_update(layout, update, steps), records.to_record(answer.pending)

    return do_task


def _resized(shard: Shard, samples: int) -> Shard:
    """Returns a shard with that many of `shard`'s samples, which are repeated if there are too few."""
    places, rows = shard.first + np.arange(samples) % len(shard), shard.split.rows
    split = replace(
        shard.split, offsets=np.array([0, samples]), rows=places if rows is None else rows[places]
    )
    return split.shard(0)


def _machine() -> str:
    model = Path("/proc/device-tree/model")
    kind = model.read_text(errors="replace").strip("\0 \n") if model.is_file() else platform.system()
    return f"{kind}, {platform.machine()}, PyTorch {torch.__version__}, one thread"


def _main(home: str, seconds: str = "") -> None:
    """Prints the kit's profile. Without `seconds`, it only checks that one step runs."""
    from fedrig_client.board.kit import open_kit

    try:
        kit = open_kit(Path(home))
        work = kit.experiment, kit.task, kit.module, kit.shard
        if seconds:
            print(f"fedrig:profile={profile(*work, float(seconds)).model_dump_json()}")
        else:
            make_task_runner(*work)(1, kit.experiment.training.batch_size)
    except FedrigError as error:
        sys.exit(f"Error: {' '.join(str(error).split())}")


if __name__ == "__main__":
    _main(*sys.argv[1:])
