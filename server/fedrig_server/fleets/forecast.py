"""Chooses the speed of a networked run, and forecasts its wall time, from a rehearsal of its first rounds."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

from fedrig_core.devices.task import Task
from fedrig_server.federation import Federation
from fedrig_server.fleets.host import Host
from fedrig_server.fleets.pooled import turn_wall_s
from fedrig_server.fleets.rehearsal import Rehearsal

_TURN_OVERHEAD_S = 0.04  # shaping the link, connecting, and winding down
_ROUND_OVERHEAD_S_PER_BYTE = 5e-9  # screening and aggregating


@dataclass(frozen=True)
class Forecast:
    """The speeds at which a run's tasks will go, and the wall time that the run should take."""

    speed_of: Callable[[Task], float]
    typical_speed: float
    sustainable_speed: float | None  # one speed that would do for nearly every task
    wall_s: float | None


def forecast(federation: Federation, rehearsal: Rehearsal, host: Host, is_live: bool) -> Forecast:
    experiment, workers = federation.experiment, federation.experiment.workers
    batches = rehearsal.batches
    if federation.population.boards:  # whose times nobody knows yet
        emulated = [tasks for batch in batches if (tasks := [task for task in batch if not task.is_real])]
        return Forecast(
            lambda task: 1.0, 1.0, float(f"{host.speed_together(emulated):.2g}") if emulated else None, None
        )
    tasks = [task for batch in batches for task in batch]
    turns_at_once = min(workers, max(experiment.invited, *map(len, batches)))  # late tasks add to a cohort
    pool_speeds = sorted(host.speed_in_pool(task, turns_at_once) for task in tasks)
    sustainable = float(f"{host.speed_together(batches) if is_live else pool_speeds[len(tasks) // 20]:.2g}")

    fixed: float | None = None if experiment.fleet.speed == "auto" else experiment.fleet.speed
    if any(link.loss for link in federation.population.links.values()):
        fixed = 1.0
    elif is_live:
        fixed = fixed or sustainable

    def speed_of(task: Task) -> float:
        return fixed or host.speed_in_pool(task, turns_at_once)

    typical = fixed or float(f"{statistics.median(map(speed_of, tasks)):.3g}")
    wall_s = sum(task.payload.upload_bytes for task in tasks) * _ROUND_OVERHEAD_S_PER_BYTE
    if is_live:
        wall_s += rehearsal.device_s / speed_of(tasks[0]) + len(tasks) * _TURN_OVERHEAD_S
    else:
        for batch in batches:
            turns_s = [turn_wall_s(task, speed_of(task)) + _TURN_OVERHEAD_S for task in batch]
            wall_s += max(*turns_s, sum(turns_s) / workers + min(turns_s) / 2)
    return Forecast(speed_of, typical, sustainable, wall_s * experiment.rounds / rehearsal.rounds)
