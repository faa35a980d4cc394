"""Synchronous rounds: it asks the protocol what to do, has the fleet do it, and records what happened."""

import math
from typing import TypeVar

from fedrig_core.context import Context
from fedrig_core.record import events
from fedrig_core.record.log import EventLog, Listener
from fedrig_server.engine.selection import Selection
from fedrig_server.federation import Federation
from fedrig_server.interrupts import uninterrupted
from fedrig_server.resuming import Checkpoints
from fedrig_server.rounds import protocol
from fedrig_server.rounds.adaptation import AdaptedMinimum, WorkFitter
from fedrig_server.rounds.interfaces import Fleet, Learner, Screening
from fedrig_server.rounds.loop import RoundLoop, Score
from fedrig_server.rounds.script import Script

Policy = TypeVar("Policy", bound=Listener)


class Coordinator(RoundLoop):
    def __init__(
        self,
        federation: Federation,
        fleet: Fleet,
        learner: Learner,
        log: EventLog,
        checkpoints: Checkpoints,
        script: Script | None = None,
        score: Score | None = None,
    ) -> None:
        super().__init__(federation, fleet, lambda: learner.model, log, checkpoints, script, score)
        rules = self._experiment.round
        self._learner = learner
        self._update_fraction = 1.0 if federation.algorithm.needs_everyone else rules.update_fraction

        def taught(policy: Policy) -> Policy:
            log.follow(policy)
            return policy

        self._fitter = taught(WorkFitter(federation.planner)) if rules.fit_work else None
        self._minimum = taught(AdaptedMinimum(rules)) if rules.adapt_min_select else None
        chooser = Selection(federation, federation.algorithm.scratch_dir)
        self._chooser = taught(chooser) if chooser.follows_log else chooser

    def _play(self, round_number: int) -> None:
        start_s = self._now_s
        selection = self._select(round_number)
        if selection.devices:
            cohort, payload = self._learner.configure(round_number, selection.devices)
            selection.devices = list(cohort)
        if not selection.devices:
            with uninterrupted():
                self._close(selection, ending=self._ending(round_number, start_s, "too_few_online"))
            return
        selection.assigned_steps = self._assign(selection)
        selection.closes_on = protocol.updates_wanted(self._experiment, len(cohort))
        self._log.record(selection)
        tasks = self._federation.planner.plan(
            round_number, cohort, self._now_s, payload, self._model_version, selection.assigned_steps
        )
        current = protocol.Round(self._experiment, tasks, self._update_fraction)

        self._fleet.dispatch(tasks)
        while current.is_waiting and (report := self._fleet.next_event(current.deadline_s)):
            current.record(report)
        for report in self._fleet.cancel(current.pending):
            current.record(report)
        closed_s = current.close()
        if current.closes_early:  # a live clock has run on while the last worker saved its state
            self._fleet.start_at(closed_s)
        self._now_s = self._fleet.advance(closed_s)
        self._conclude(current, round_number, start_s)

    def _select(self, round_number: int) -> events.CohortSelected:
        experiment = self._experiment
        scripted = None if self._script is None else self._script[round_number].selection
        window_ends_s = scripted.time_s if scripted else self._now_s + experiment.round.window_s
        self._now_s = self._fleet.advance(window_ends_s)
        online = self._fleet.online()
        min_select = (
            self._minimum.min_select
            if self._minimum
            else protocol.minimum_online(experiment, self._federation.algorithm.needs_everyone)
        )
        if scripted:
            cohort = scripted.devices
        else:
            context = Context(seed=experiment.seed, round=round_number, model_version=self._model_version)
            count = min(experiment.invited, len(online))
            cohort = (
                self._chooser.select(online, count, self._now_s, context) if len(online) >= min_select else []
            )
        return events.CohortSelected(
            round=round_number,
            time_s=self._now_s,
            online=len(online),
            devices=cohort,
            deadline_s=experiment.cutoff_s(round_number),
            update_fraction=self._update_fraction,
            missing_workers=self._fleet.missing_workers,
            min_select=min_select,
        )

    def _assign(self, selection: events.CohortSelected) -> list[int]:
        if self._fitter is None or selection.deadline_s is None:
            return []
        scripted = self._script[selection.round].selection.assigned_steps if self._script else []
        return scripted or self._fitter.assign(selection.devices, selection.deadline_s)

    def _conclude(self, current: protocol.Round, round_number: int, start_s: float) -> None:
        arrivals = current.arrivals
        # A round that has already failed needs no updates, so the simulator need not train them.
        screening = self._learner.screen(arrivals) if current.is_enough(len(arrivals)) else Screening()
        accepted = [task for task in arrivals if task.id not in screening.rejections]
        failure: events.RoundFailure | None = None
        if screening.state_was_reset:
            failure = "state_reset"
        elif not current.is_enough(len(accepted)):
            failure = "too_few_updates"
        with uninterrupted():  # the saved model must be the one that the log describes
            diagnostics = None if failure else self._learner.aggregate(accepted)
            ending = self._ending(round_number, start_s, failure or "too_few_updates")
            if diagnostics is not None:
                self._succeed(ending, accepted, diagnostics)
            ended = [
                self._task_event(report, *current.judge(report, screening.rejections, ending.failure is None))
                for report in current.reports
            ]
            for task in ended if screening.loss_rms else ():
                if 0 <= (loss := screening.loss_rms.get(task.task_id, math.nan)) < math.inf:
                    task.loss_rms = loss
            self._close(*ended, ending=ending)
