"""Choosing the speed of a networked run, and what the run will cost, from a rehearsal of its first rounds."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

from fedrig_core.devices.task import Task
from fedrig_core.errors import ExperimentError
from fedrig_core.experiment.schema import Experiment
from fedrig_server.buffering.coordinator import LOSSES_PER_UPDATE
from fedrig_server.federation import Federation
from fedrig_server.fleets.host import Host
from fedrig_server.fleets.pooled import turn_wall_s
from fedrig_server.fleets.simulated import intended_report
from fedrig_server.rounds import protocol

_REHEARSED_TASKS = 2000
_TURN_OVERHEAD_S = 0.04  # shaping the link, connecting, and winding down
_ROUND_OVERHEAD_S_PER_BYTE = 5e-9  # screening and aggregating


@dataclass(frozen=True)
class Forecast:
    speed_of: Callable[[Task], float]
    typical_speed: float
    sustainable_speed: float | None  # one speed that would do for nearly every task
    wall_s: float | None


def check_speed(federation: Federation) -> None:
    speed = federation.experiment.fleet.speed
    for name, link in federation.population.links.items():
        if link.loss and speed not in ("auto", 1):
            raise ExperimentError(
                f"the link '{name}' loses packets, and TCP's timers do not scale. Set fleet.speed = 1."
            )


def forecast(federation: Federation, host: Host, is_live: bool) -> Forecast:
    experiment, workers = federation.experiment, federation.experiment.workers
    cohorts, rounds, device_s = _rehearse(federation)
    if federation.population.boards:  # whose times nobody knows yet
        emulated = [tasks for cohort in cohorts if (tasks := [task for task in cohort if not task.is_real])]
        return Forecast(
            lambda task: 1.0, 1.0, float(f"{host.speed_together(emulated):.2g}") if emulated else None, None
        )
    tasks = [task for cohort in cohorts for task in cohort]
    turns_at_once = min(workers, experiment.invited)
    pool_speeds = sorted(host.speed_in_pool(task, turns_at_once) for task in tasks)
    sustainable = float(f"{host.speed_together(cohorts) if is_live else pool_speeds[len(tasks) // 20]:.2g}")

    fixed: float | None = None if experiment.fleet.speed == "auto" else experiment.fleet.speed
    if any(link.loss for link in federation.population.links.values()):
        fixed = 1.0
    elif is_live:
        fixed = fixed or sustainable

    def speed_of(task: Task) -> float:
        return fixed or host.speed_in_pool(task, turns_at_once)

    typical = fixed or float(f"{statistics.median(map(speed_of, tasks)):.3g}")
    if experiment.is_asynchronous:
        return Forecast(
            speed_of, typical, sustainable, _buffered_wall_s(experiment, tasks, speed_of, is_live)
        )
    wall_s = sum(task.payload.upload_bytes for task in tasks) * _ROUND_OVERHEAD_S_PER_BYTE
    if is_live:
        wall_s += device_s / speed_of(tasks[0]) + len(tasks) * _TURN_OVERHEAD_S
    else:
        for cohort in cohorts:
            turns_s = [turn_wall_s(task, speed_of(task)) + _TURN_OVERHEAD_S for task in cohort]
            wall_s += max(*turns_s, sum(turns_s) / workers + min(turns_s) / 2)
    return Forecast(speed_of, typical, sustainable, wall_s * experiment.rounds / rounds)


def _buffered_wall_s(
    experiment: Experiment, tasks: list[Task], speed_of: Callable[[Task], float], is_live: bool
) -> float:
    """A pool must know each task's end before it lets time pass, so its turns mostly come one by one."""
    arriving = max(statistics.fmean(task.meant_to_arrive for task in tasks), 1 / LOSSES_PER_UPDATE)
    count = experiment.rounds * experiment.algorithm.buffer / arriving + experiment.select
    if not is_live:
        return count * statistics.fmean(
            turn_wall_s(task, speed_of(task)) + _TURN_OVERHEAD_S for task in tasks
        )
    task_s = experiment.round.window_s + statistics.fmean(intended_report(task).elapsed_s for task in tasks)
    return count * (task_s / experiment.select / speed_of(tasks[0]) + _TURN_OVERHEAD_S)


def _rehearse(federation: Federation) -> tuple[list[list[Task]], int, float]:
    """The first rounds' tasks, how many rounds those are, and the device time that they take."""
    experiment, payload = federation.experiment, federation.first_payload()
    cohorts: list[list[Task]] = []
    now_s, round_number = 0.0, 0
    while round_number < experiment.rounds and len(cohorts) * experiment.invited < _REHEARSED_TASKS:
        round_number += 1
        now_s += experiment.round.window_s
        online = federation.population.online(now_s)
        if len(online) >= protocol.minimum_online(experiment, federation.algorithm.needs_everyone):
            cohort = protocol.select(experiment, round_number, online)
            cohorts.append(federation.planner.plan(round_number, cohort, now_s, payload, 0))
            rehearsal = protocol.Round(experiment, cohorts[-1], 0.0)
            for task in cohorts[-1]:
                rehearsal.record(intended_report(task))
            now_s = rehearsal.close()
    return cohorts, round_number, now_s
