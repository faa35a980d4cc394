"""Runs rounds of cohorts whose late tasks run on, and join the round in which they arrive.

A device is busy, and is not selected, until its task has been judged. A round waits only for its own cohort,
but late updates count toward its update fraction. A round that fails discards every update that it has.
"""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from fedrig_core.devices.task import Ending, Origin, Report, Task
from fedrig_core.record.events import CohortSelected
from fedrig_server.checkpoint import SavedState
from fedrig_server.engine.dispatcher import Dispatcher
from fedrig_server.engine.schedule import RoundResult
from fedrig_server.federation import Federation
from fedrig_server.schedules import verdicts
from fedrig_server.schedules.cohorts import Cohorts

_ROUNDING = 1e-12  # work that is planned to end at the deadline can add up to this share more


class CohortsKeepingLateUpdates(Cohorts):
    """The schedule for `round.late_updates = "keep"`."""

    tasks_outlast_rounds = True
    keeps_late_updates = True

    def __init__(self, federation: Federation) -> None:
        super().__init__(federation)
        self._running: dict[str, Task] = {}
        self._cohorts: dict[int, CohortSelected] = {}  # of the rounds that have running tasks
        self._to_repeat: list[dict[str, Any]] = []

    @property
    def disk_bytes(self) -> int:
        invited = self._experiment.invited  # as many again may be late
        return self._federation.disk_bytes(updates=2 * invited, versions=invited)

    def restore(self, saved: SavedState) -> None:
        self._to_repeat = saved.facts["late_tasks"]

    def run_round(self, dispatcher: Dispatcher) -> RoundResult:
        self._repeat_saved_tasks(dispatcher)
        result, window_ends_s = RoundResult(), self._window_ends_s(dispatcher)
        while self._running and self._receive_next(dispatcher, result, window_ends_s):
            pass
        dispatcher.wait_until(window_ends_s)
        online = dispatcher.online()
        busy = [
            task.job.device for task in (*self._running.values(), *(each.task for each in result.updates))
        ]
        cohort = self._select(dispatcher, len(online), online[~np.isin(online, busy)])
        dispatcher.announce(cohort)

        assert cohort.min_select is not None
        wanted = cohort.closes_on or cohort.min_select
        if cohort.devices:
            tasks = self._start_running(dispatcher, dispatcher.origin, cohort.devices, cohort)
            self._wait(dispatcher, result, {task.id for task in tasks}, wanted, cohort.deadline_s)
        elif len(online) >= wanted:  # too few are free, so the round waits for the busy ones instead
            self._wait(
                dispatcher, result, set(self._running), wanted - len(result.updates), cohort.deadline_s
            )

        if dispatcher.round_number == self.last_round:
            verdicts.cut_off_at_the_end(dispatcher, result, set(self._running))
            self._running.clear()
        result.failure = self._screen(dispatcher, result, wanted)
        if result.failure == "too_few_updates" and not cohort.devices:
            result.failure = "too_few_online"
        self._note_running_tasks(result)
        return result

    def _start_running(
        self, dispatcher: Dispatcher, origin: Origin, devices: list[int], cohort: CohortSelected
    ) -> list[Task]:
        tasks = self.start(dispatcher, origin, devices, cohort)
        self._running |= {task.id: task for task in tasks}
        self._cohorts[origin.round_number] = cohort
        return tasks

    def _wait(
        self,
        dispatcher: Dispatcher,
        result: RoundResult,
        awaited: set[str],
        wanted: int,
        cutoff_s: float | None,
    ) -> None:
        """Lets time pass until `wanted` of the awaited updates have arrived, or else until the deadline."""
        if not awaited:
            return
        closed_s = dispatcher.now_s
        deadline_s = math.inf if cutoff_s is None else closed_s + cutoff_s
        until_s = None if cutoff_s is None else closed_s + cutoff_s * (1 + _ROUNDING)
        while awaited and wanted > 0 and (report := self._receive_next(dispatcher, result, until_s)):
            if report.task.id in awaited:
                awaited.remove(report.task.id)
                wanted -= report.ending is Ending.ARRIVED
                closed_s = max(closed_s, report.ends_s)
        if wanted > 0 and cutoff_s is not None:  # a server cannot know that a silent device will never answer
            closed_s = deadline_s
        while self._running and self._receive_next(dispatcher, result, closed_s):
            pass
        dispatcher.wait_until(closed_s)

    def _receive_next(
        self, dispatcher: Dispatcher, result: RoundResult, until_s: float | None
    ) -> Report | None:
        if report := dispatcher.next_report(until_s):
            del self._running[report.task.id]
            verdicts.receive(dispatcher, result, report)
        return report

    def _note_running_tasks(self, result: RoundResult) -> None:
        devices: defaultdict[Origin, list[int]] = defaultdict(list)
        for task in self._running.values():
            devices[task.origin].append(task.job.device)
        self._cohorts = {origin.round_number: self._cohorts[origin.round_number] for origin in devices}
        result.unjudged = list(devices)
        result.facts["late_tasks"] = [
            {
                "origin": origin,
                "late": late,
                "devices": cohort.devices,
                "assigned_steps": cohort.assigned_steps,
            }
            for (origin, late), cohort in zip(devices.items(), self._cohorts.values(), strict=True)
        ]

    def _repeat_saved_tasks(self, dispatcher: Dispatcher) -> None:
        """Starts a checkpoint's tasks again from their own origins, so they end as they would have."""
        for saved in self._to_repeat:
            origin = Origin(*saved["origin"])
            cohort = CohortSelected(
                round=origin.round_number,
                time_s=origin.start_s,
                online=0,
                devices=saved["devices"],
                deadline_s=None,
                assigned_steps=saved["assigned_steps"],
            )
            self._start_running(dispatcher, origin, saved["late"], cohort)
        self._to_repeat = []
