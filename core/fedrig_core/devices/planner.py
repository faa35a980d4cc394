"""Decides, before it starts, what each task is meant to do and take. Every fleet gets the same plan."""

import math
import uuid
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from fedrig_core import seeds
from fedrig_core.devices.outage_finder import OutageFinder
from fedrig_core.devices.outages import NO_OUTAGES, Outages
from fedrig_core.devices.population import Population
from fedrig_core.devices.profiles import Link
from fedrig_core.devices.route import DOWN, UP, Route
from fedrig_core.devices.routing import Router
from fedrig_core.devices.step_time import StepTimes
from fedrig_core.devices.task import Origin, Payload, Stage, Task, Transfers
from fedrig_core.experiment.schema import Experiment
from fedrig_core.learning.training import Job, loss_pass_steps
from fedrig_core.record.events import Phases

LUCKY_QUANTILE = 0.99
_DRAWN = ("step", "downlink", "uplink")
_BOARD_TASK_S = 6 * 3600  # what stands for the intended length on a board


class _Work(NamedTuple):
    """The training that a device is asked for, which follows from its class and its number of samples."""

    step_s: seeds.PositiveNormal
    head_steps: float  # the work that comes before the first step
    full_steps: int


class _Terms(NamedTuple):
    """What holds for all the tasks that start together."""

    stage: Stage | None
    runs_on: bool
    due_s: float  # from their start, or else infinity
    accepts_partial_work: bool


class Planner:
    """Draws each task's rates and step time, and finds the outages that it will meet."""

    def __init__(
        self,
        experiment: Experiment,
        population: Population,
        step_times: StepTimes,
        measures_loss: bool,
        work_spread: float = 1,
    ) -> None:
        """Where plans are only forecasts, a task may take `work_spread` times as long as its plan says."""
        self._experiment = experiment
        self._population = population
        self.router = Router(experiment, population)
        self._step_times = step_times
        self._work_for = cache(self._count_work)
        self._measures_loss = measures_loss
        self._follows_trace = experiment.population.follows_trace
        self._drops = experiment.population.on_offline == "drop"
        self._outages, self._work_spread = OutageFinder(population, self._drops), work_spread
        self._has_outages_routes_or_boards = (
            self._follows_trace or self.router.has_routes or bool(population.real)
        )
        # A resumed run reuses no id. The attempts at one task share theirs.
        self._id_prefix = uuid.uuid4().hex[:8]

    def plan(
        self,
        origin: Origin,
        payloads: Mapping[int, Payload],
        stragglers: Collection[int] = (),
        assigned_steps: Mapping[int, int] | None = None,
        runs_on: bool = False,
        stage: Stage | None = None,
    ) -> list[Task]:
        """Returns a task for each device in `payloads`. With `runs_on`, the deadline stops none of them.

        All stages of a round keep the rates and the step time that the device has drawn for that round.
        """
        experiment, population = self._experiment, self._population
        round_number, start_s, version = origin
        self._outages.count_for(round_number)
        cutoff_s = stage.deadline_s if stage else experiment.cutoff_s(round_number)
        due_s = math.inf if cutoff_s is None else cutoff_s
        terms = _Terms(stage, runs_on, due_s, accepts_partial_work=experiment.round.partial_work == "accept")
        may_change_work = bool(stage or assigned_steps or terms.accepts_partial_work)
        adjusts_all = may_change_work or self._has_outages_routes_or_boards
        id_prefix, stop_s = f"{self._id_prefix}-{round_number}", math.inf if runs_on else due_s
        quantiles = seeds.draw_uniform_rows(experiment.seed, _DRAWN, round_number, payloads)
        tasks, assigned = [], assigned_steps or {}
        for (device, payload), (for_step, for_down, for_up) in zip(payloads.items(), quantiles, strict=True):
            step_times_s, head, steps = self._work(device)
            step_s, link = step_times_s.at(for_step), population.links[population.link_of[device]]
            down_rate, up_rate = self.router.bytes_per_s(device, for_down, for_up)
            download_s, upload_s = _transfers_s(link, payload, down_rate, up_rate)
            intended = Phases(download_s, (head + steps) * step_s, upload_s)
            task_id, job = f"{id_prefix}-{device}", Job(device, round_number, steps)
            task = Task(  # by position, since keywords take over twice as long
                task_id, job, version, start_s, steps, head + steps, payload, link, down_rate, up_rate,
                intended, stop_s,
            )  # fmt: skip
            task.straggler = device in stragglers
            if adjusts_all or task.straggler:
                self._adjust(task, terms, head, step_s, assigned.get(device))
            tasks.append(task)
        return tasks

    def stragglers_among(self, round_number: int, cohort: Sequence[int]) -> set[int]:
        """Returns the share of a cohort that `population.stragglers` slows. Boards cannot be slowed."""
        if not (share := self._experiment.population.stragglers):
            return set()
        devices = np.array([each for each in cohort if each not in self._population.real], dtype=np.int64)
        count = math.floor(share * len(devices) + 0.5)
        return set(seeds.lowest_draws(self._experiment.seed, "straggler", round_number, devices, count))

    def stragglers_by_chance(self, round_number: int, devices: Sequence[int]) -> set[int]:
        """Returns the stragglers among tasks that have no cohort, for which the share is a chance."""
        seed, share = self._experiment.seed, self._experiment.population.stragglers
        draws = seeds.draw_uniform_for(seed, "straggler", round_number, devices) if share else []
        return {device for device, draw in zip(devices, draws, strict=False) if draw < share}

    def luckiest_s(self, device: int, payload: Payload) -> float:
        """Returns the time of the least work that counts as an update, with good draws and no outage."""
        step_s = self._work(device).step_s.at(1 - LUCKY_QUANTILE)
        link = self._population.links[self._population.link_of[device]]
        rates = self.router.luckiest_bytes_per_s(device, LUCKY_QUANTILE)
        rules = self._experiment.round
        steps = 1 if rules.partial_work == "accept" or rules.fit_work else self.full_steps(device)
        return sum(_transfers_s(link, payload, *rates)) + (self.head_steps(device) + steps) * step_s

    def full_steps(self, device: int) -> int:
        return self._work(device).full_steps

    def head_steps(self, device: int) -> float:
        """Returns the work that comes before the first step."""
        return self._work(device).head_steps

    def _work(self, device: int) -> _Work:
        population = self._population
        samples = population.train_counts.item(device)
        return self._work_for(population.class_of[device], samples, device in population.real)

    def _count_work(self, device_class: str, samples: int, is_real: bool) -> _Work:
        training, step_times, head_steps = self._experiment.training, self._step_times, 0.0
        if self._measures_loss:
            head_steps = loss_pass_steps(training, samples, step_times.forward_share(device_class, samples))
        # A board's step takes no time, as far as anyone knows.
        mean_s, sd_s = (0.0, 0.0) if is_real else step_times.mean_and_sd_s(device_class, samples)
        full_steps = training.epochs * training.steps_per_epoch(samples)
        return _Work(seeds.PositiveNormal(mean_s, sd_s), head_steps, full_steps)

    def _adjust(self, task: Task, terms: _Terms, head: float, step_s: float, assigned: int | None) -> None:
        """Gives a task its route, stage and outages, slows a straggler, and cuts fitted or partial work.

        The task comes planned as full work on a plain link. `plan` calls this only where it can matter.
        """
        stage, runs_on, due_s, accepts_partial_work = terms
        experiment, job, payload, intended = self._experiment, task.job, task.payload, task.intended
        download_s, upload_s, work_s = intended.download_s, intended.upload_s, 0.0
        down_rate, up_rate = task.downlink_bytes_per_s, task.uplink_bytes_per_s
        if route := self.router.route(
            job.device, job.round_number, task.start_s, runs_on, down_rate, up_rate
        ):
            if stage and not stage.trains:
                route.loss_seed = seeds.draw_bits(route.loss_seed, "stage", stage.number)
            download_s, upload_s = _allowed_for_s(route, payload)
        task.route, task.stage, task.is_real = route, stage, job.device in self._population.real
        if stage:
            task.id, work_s = f"{task.id}-{stage.number}", stage.work_s
            upload_s += work_s  # from here on, it is only what the steps must leave time for
            if not stage.trains:
                head, task.full_steps = 0.0, 0
        steps = min(assigned, task.full_steps) if assigned else task.full_steps
        if task.straggler:
            deadline_s = experiment.round.deadline_s_in(job.round_number)
            assert deadline_s is not None
            epochs = experiment.training.epochs
            done = 1 + seeds.draw_bits(experiment.seed, "epochs", job.round_number, job.device) % (epochs - 1)
            fitting_steps = head + done * task.full_steps / epochs
            step_s = max(step_s, (deadline_s - download_s - upload_s) / fitting_steps)

        asked_s = download_s + (head + steps) * step_s + upload_s
        if self._follows_trace:
            self._add_outages(task, asked_s)
        if accepts_partial_work and steps and not task.is_real and asked_s > task.outages.online_s(due_s):
            usable_s = task.outages.online_s(due_s * (1 - experiment.round.safety_margin))
            steps = max(1, math.floor((usable_s - download_s - upload_s) / step_s - head + 1e-9))
        job.steps, task.work_steps = steps, head + steps
        intended.training_s = (head + steps) * step_s + work_s
        if task.is_real:
            task.intended = Phases(0.0, 0.0, 0.0)
        elif (route := task.route) and not route.link.is_plain:
            task.intended, task.transfers = time_alone(route, payload, intended.training_s, task.outages)
            if not route.bottlenecks:  # which may still make it longer
                task.outages = task.transfers.outages_met(task.outages)

    def _add_outages(self, task: Task, asked_s: float) -> None:
        find = self._outages.find_on_route if task.route and not task.is_real else self._outages.find
        work_s = self._work_spread * (_BOARD_TASK_S if task.is_real else asked_s)
        outages = find(task.job.device, task.start_s, task.stop_s, work_s)
        if outages.spans and self._drops:
            dropped_s = outages.spans[0][0]
            task.stop_s, task.drops = min(task.stop_s, dropped_s), dropped_s < task.stop_s
        elif outages.spans and outages.spans[-1][1] == math.inf:  # it is never online, so it moves nothing
            task.route, task.outages = None, Outages(outages.spans)
        else:
            task.outages = outages


def _transfers_s(link: Link, payload: Payload, down: float, up: float) -> tuple[float, float]:
    setup_s = link.setup_s
    return setup_s + payload.download_bytes / down, setup_s + payload.upload_bytes / up


def time_alone(
    route: Route, payload: Payload, training_s: float, outages: Outages
) -> tuple[Phases, Transfers]:
    """Returns a task's online times and its transfers, as they go with no other task on their way."""
    download = route.deliver_alone(DOWN, payload.download_bytes, 0.0, outages)
    trained_s = outages.finish_s(download.end_s, training_s)
    upload = route.deliver_alone(UP, payload.upload_bytes, trained_s, outages.after(download.end_s))
    transfers = Transfers(download, upload)
    return transfers.phases(training_s, outages), transfers


def _allowed_for_s(route: Route, payload: Payload) -> tuple[float, float]:
    """Returns the transfers' times that a device fits its work to. By then it has seen its download's."""
    download_s = route.expected_s(DOWN, payload.download_bytes)
    if (lane := route.lanes[DOWN]).trace:
        alone_s = route.deliver_alone(DOWN, payload.download_bytes, 0.0, NO_OUTAGES).end_s
        download_s = max(alone_s, payload.download_bytes / lane.fair_bytes_per_s)
    return download_s, route.expected_s(UP, payload.upload_bytes)
