"""Sets aside the measurements that the host has spoilt, so that their tasks can run again.

It goes only by evidence about the host. A time that TCP decided never counts, or real tails would be cut off.
"""

import statistics
from collections.abc import Sequence

from fedrig_core.devices.task import Ending, Report
from fedrig_core.record.events import AttemptSetAside, Notice, SetAsideCause, TaskEnded
from fedrig_core.record.fidelity import MAX_ERROR_P50, MAX_ERROR_P95, has_kept_up, overrun
from fedrig_core.record.log import EventLog
from fedrig_server.engine.schedule import Verdict
from fedrig_server.engine.task_events import task_ended
from fedrig_server.federation import Federation
from fedrig_server.fleets.speed_control import LOWEST_SHARE, SpeedControl
from fedrig_server.schedules.verdicts import classify_missing_update

MOST_ATTEMPTS = 8
_TASKS_AS_A_ROUND = 16  # in a pool, for adapting the speed


class Attempts:
    """Judges the attempts at a run's tasks, records those that it sets aside, and adapts the speed."""

    def __init__(self, federation: Federation, log: EventLog, first_speed: float, can_repeat: bool) -> None:
        self._federation, self._log, self._first_speed = federation, log, first_speed
        self._can_repeat = can_repeat
        self._adapts = can_repeat and federation.experiment.fleet.speed == "auto"
        self._control = SpeedControl()
        self._overruns: list[float] = []  # of a pool's latest tasks at the present speed
        self._last_text = ""

    @property
    def speed_share(self) -> float:
        """The share of their first speed at which tasks are to run now."""
        return self._control.share

    def sets_cohort_aside(self, reports: Sequence[Report]) -> bool:
        """Judges tasks that ran together at the present speed. If it sets them aside, all run again."""
        tasks, share = [self._as_ended(each) for each in reports], self.speed_share
        if self._can_repeat and any(each.clock_jumped for each in reports):
            return self._set_aside(tasks, "clock_jumped")
        if not self._adapts:
            return False
        if has_kept_up(tasks):
            self._keep_up()
            return False
        self._control.fall_behind()
        is_set_aside = share > LOWEST_SHARE and self._set_aside(tasks, "fell_behind")
        if is_set_aside:
            self._say(
                f"The host fell behind in round {tasks[0].round}, which is played again {self._at_speed()}."
            )
        return is_set_aside

    def sets_task_aside(self, report: Report, share: float) -> bool:
        """Judges a task that ran by itself, at that share of its first speed."""
        task = self._as_ended(report)
        if self._can_repeat and report.clock_jumped:
            return self._set_aside([task], "clock_jumped")
        if not self._adapts:
            return False
        if share == self.speed_share:
            self._adapt_to(overrun(task))
        return (
            overrun(task) > MAX_ERROR_P95 and share > LOWEST_SHARE and self._set_aside([task], "fell_behind")
        )

    def _adapt_to(self, task_overrun: float) -> None:
        """One slow task in many is no reason to slow the others."""
        (overruns := self._overruns).append(task_overrun)
        slow_tasks = sum(each > MAX_ERROR_P95 for each in overruns)
        if slow_tasks < 2 and len(overruns) < _TASKS_AS_A_ROUND:
            return
        self._overruns = []
        if slow_tasks < 2 and statistics.median_high(overruns) <= MAX_ERROR_P50:
            self._keep_up()
        elif self.speed_share > LOWEST_SHARE:
            self._control.fall_behind()
            self._say(
                f"The host fell behind. Tasks that overran run again, and later ones {self._at_speed()}."
            )

    def _keep_up(self) -> None:
        share = self.speed_share
        self._control.keep_up()
        if self.speed_share > share:
            self._say(f"The host has kept up, so the next tasks run {self._at_speed()}.")

    def _set_aside(self, tasks: list[TaskEnded], cause: SetAsideCause) -> bool:
        """Returns whether the tasks have an attempt left."""
        number, has_attempt_left = tasks[0].round, tasks[0].attempt < MOST_ATTEMPTS
        if not has_attempt_left:
            text = f"Round {number} keeps times that the host has spoilt, after {MOST_ATTEMPTS} attempts."
            self._log.record(Notice(level="warning", text=text))
            return False
        self._log.record(AttemptSetAside(round=number, cause=cause, tasks=tasks))
        if cause == "clock_jumped":
            self._say(f"The clock jumped in round {number}, as when a laptop sleeps, so its tasks run again.")
        return True

    def _at_speed(self) -> str:
        return f"at speed {self._first_speed * self.speed_share:.2g}"

    def _say(self, text: str) -> None:
        if text != self._last_text:
            self._log.record(Notice(level="info", text=text))
        self._last_text = text

    def _as_ended(self, report: Report) -> TaskEnded:
        verdict: Verdict = "discarded", "set_aside"
        if report.ending is Ending.CUT_OFF:
            verdict = "discarded", "round_closed"
        elif report.ending is not Ending.ARRIVED:
            verdict = classify_missing_update(report)
        return task_ended(self._federation, report, *verdict, {})
