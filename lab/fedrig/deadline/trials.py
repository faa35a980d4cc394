"""Plays an experiment's rounds under one deadline, with no training and no log."""

import copy
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from fedrig.launch.common import prepare_federation
from fedrig_core.devices.planner import Planner
from fedrig_core.errors import ExperimentError
from fedrig_core.experiment.schema import Experiment
from fedrig_core.record import events
from fedrig_server.run import play_unrecorded

LONGEST_S = 7 * 86_400.0
_SAMPLED_DEVICES = 500


@dataclass(frozen=True)
class Trial:
    """What one deadline gives. Shares of clients are means over the rounds that selected any."""

    deadline_s: float
    on_time_share: float
    hopeless_share: float  # lost under any deadline
    round_success_share: float  # of all rounds
    device_time_s: float
    device_time_per_success_s: float | None


class Trials:
    """Tries deadlines on a resolved experiment, with one seed."""

    def __init__(self, experiment: Experiment) -> None:
        experiment = _with_deadline(experiment, LONGEST_S)
        self._federation = federation = prepare_federation(experiment, networked=False)
        self.step_time_is_estimate = federation.step_times.is_estimate
        self.update_fraction = (
            1.0 if federation.algorithm.needs_everyone else experiment.round.update_fraction
        )

    def guess_s(self) -> float:
        """Where a search may start."""
        federation = self._federation
        payload, devices = federation.first_payload(), federation.experiment.data.devices
        sample = range(0, devices, max(1, devices // _SAMPLED_DEVICES))
        luckiest_s = [federation.planner.luckiest_s(device, payload) for device in sample]
        return float(np.quantile(luckiest_s, self.update_fraction))

    def under(self, deadline_s: float) -> Trial:
        base = self._federation
        experiment, algorithm = _with_deadline(base.experiment, deadline_s), copy.deepcopy(base.algorithm)
        planner = Planner(experiment, base.population, base.step_times, algorithm.measures_loss)
        federation = replace(base, experiment=experiment, algorithm=algorithm, planner=planner)
        tally = _Tally(stragglers_are_hopeless=not allows_partial_work(experiment))
        play_unrecorded(federation, tally)
        if not tally.on_time_shares:
            raise ExperimentError(
                f"round.selection = '{experiment.round.selection}' chose no device in any round."
            )
        return Trial(
            deadline_s,
            on_time_share=fmean(tally.on_time_shares),
            hopeless_share=fmean(tally.hopeless_shares),
            round_success_share=tally.successes / experiment.rounds,
            device_time_s=tally.end_s,
            device_time_per_success_s=tally.end_s / tally.successes if tally.successes else None,
        )


def allows_partial_work(experiment: Experiment) -> bool:
    return experiment.round.partial_work == "accept" or experiment.round.fit_work


def _with_deadline(experiment: Experiment, deadline_s: float) -> Experiment:
    rules = experiment.round.model_copy(update={"deadline_s": deadline_s, "deadline_schedule": {}})
    return experiment.model_copy(update={"round": rules})


class _Tally:
    def __init__(self, stragglers_are_hopeless: bool) -> None:
        self.on_time_shares: list[float] = []
        self.hopeless_shares: list[float] = []
        self.successes, self.end_s = 0, 0.0
        self._stragglers_are_hopeless = stragglers_are_hopeless
        self._tasks: list[events.TaskEnded] = []

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.TaskEnded):
            self._tasks.append(event)
        elif isinstance(event, events.RoundEnded):
            self._end_round(event)

    def _end_round(self, ending: events.RoundEnded) -> None:
        self.successes, self.end_s = self.successes + (ending.failure is None), ending.end_s
        if selected := len(self._tasks):
            missing = [task for task in self._tasks if task.stopped_in is not None]
            hopeless = sum(
                task.cause == "dropped" or (task.straggler and self._stragglers_are_hopeless)
                for task in missing
            )
            self.on_time_shares.append((selected - len(missing)) / selected)
            self.hopeless_shares.append(hopeless / selected)
            self._tasks.clear()
