"""The rules of one round, without I/O or a clock. They follow FLASH's.

1. When the selection window ends, the online devices with the lowest draws are selected. With too few
   online, the round fails and has cost the window only.
2. The deadline covers download, training and upload. The round closes when every update has arrived,
   or else at the deadline: a server cannot know that a silent device will never answer.
3. It succeeds if accepted / selected reaches the update fraction. Otherwise every update is discarded.

A round that has invited more devices than it wants closes on the first arrivals, cuts the other tasks
off, and takes the fraction of those wanted.
"""

from collections.abc import Mapping, Sequence

from fedrig_core import seeds
from fedrig_core.data.partition import Indices
from fedrig_core.devices.task import Ending, Report, Task
from fedrig_core.experiment.schema import Experiment
from fedrig_core.record.events import PHASES, Outcome, PhaseName

Verdict = tuple[Outcome, str | None]  # a task's outcome, and its cause


def select(experiment: Experiment, round_number: int, online: Indices) -> list[int]:
    return seeds.lowest_draws(experiment.seed, "selection", round_number, online, experiment.invited)


def updates_wanted(experiment: Experiment, cohort_size: int) -> int:
    """That many close a round. A replayed cohort may exceed `round.select` without any over-selection."""
    return min(experiment.select, cohort_size) if experiment.round.over_select > 1 else cohort_size


def minimum_online(experiment: Experiment, needs_everyone: bool) -> int:
    """With fewer online, no round of the run can start."""
    if experiment.is_asynchronous:
        return 1
    return experiment.data.devices if needs_everyone else experiment.round.least_min_select


def stopped_in(report: Report) -> PhaseName | None:
    return None if report.ending is Ending.ARRIVED else PHASES[len(report.phase_ends_s) - 1]


def classify_missing_update(report: Report) -> Verdict:
    """Of a task whose update never came, though the server waited for it."""
    task = report.task
    if task.is_real and report.ending is not Ending.STOPPED:
        return "offline", "disconnected"
    if report.ending is Ending.WORKER_LOST:
        return "lost", "worker_lost"
    if report.ending is Ending.OUT_OF_MEMORY:
        return "lost", "out_of_memory"
    if task.drops:
        return "offline", "dropped"
    if task.is_real:  # nobody knows how long it would have taken, only where the deadline found it
        is_away = any(leaves_s < task.stop_s <= returns_s for leaves_s, returns_s in task.outages.spans)
        return ("offline", "paused") if is_away else ("late", stopped_in(report))
    if not task.meant_to_arrive and task.intended.total_s <= task.stop_s:
        return "offline", "paused"  # it would have been on time, but for its outages
    return "late", stopped_in(report)


class Round:
    """Collects the reports of a cohort's tasks, and judges them."""

    def __init__(self, experiment: Experiment, tasks: Sequence[Task], update_fraction: float) -> None:
        self._seed, self._number = experiment.seed, tasks[0].job.round_number
        self._start_s = tasks[0].start_s
        self._cutoff_s = experiment.cutoff_s(self._number)
        self._update_fraction = update_fraction
        self._wanted, self._arrived = updates_wanted(experiment, len(tasks)), 0
        self._reports: dict[str, Report | None] = dict.fromkeys(task.id for task in tasks)
        self.pending = set(self._reports)

    @property
    def deadline_s(self) -> float | None:
        return None if self._cutoff_s is None else self._start_s + self._cutoff_s

    @property
    def is_waiting(self) -> bool:
        return bool(self.pending) and self._arrived < self._wanted

    @property
    def closes_early(self) -> bool:
        return len(self._reports) > self._wanted <= self._arrived

    def record(self, report: Report) -> None:
        """A repeated report, or one from another round, changes nothing."""
        if report.task.id in self.pending:
            self.pending.remove(report.task.id)
            self._reports[report.task.id] = report
            self._arrived += report.ending is Ending.ARRIVED

    @property
    def reports(self) -> list[Report]:
        """In device order, however they came in."""
        return [report for report in self._reports.values() if report is not None]

    @property
    def arrivals(self) -> list[Task]:
        return [report.task for report in self.reports if report.ending is Ending.ARRIVED]

    def close(self) -> float:
        """Once every task has reported. Returns when the round closed."""
        if self.closes_early:
            return self._start_s + self._cut_off_surplus()
        if self.deadline_s is not None and self._arrived < self._wanted:
            return self.deadline_s
        return self._start_s + max(report.elapsed_s for report in self.reports)

    def _cut_off_surplus(self) -> float:
        """A pool has run its tasks to their ends, and live ones take a moment to stop."""

        def order(report: Report) -> tuple[float, int]:  # a draw breaks ties, so that no device is favoured
            return report.elapsed_s, seeds.draw_bits(self._seed, "tie", self._number, report.task.job.device)

        arrived = sorted((each for each in self.reports if each.ending is Ending.ARRIVED), key=order)
        elapsed_s = arrived[self._wanted - 1].elapsed_s
        unfinished = [
            each for each in self.reports if each.ending is not Ending.ARRIVED and each.elapsed_s > elapsed_s
        ]
        for report in (*arrived[self._wanted :], *unfinished):
            self._reports[report.task.id] = report.cut_off(elapsed_s)
        return elapsed_s

    def is_enough(self, updates: int) -> bool:
        # 0.7 * 10 is a little over 7 in floating point.
        return updates > 0 and updates >= self._update_fraction * self._wanted - 1e-9

    def judge(self, report: Report, rejections: Mapping[str, str], succeeded: bool) -> Verdict:
        if report.ending is Ending.CUT_OFF:
            return "discarded", "round_closed"
        if report.ending is not Ending.ARRIVED:
            return classify_missing_update(report)
        if report.task.id in rejections:
            return "rejected", rejections[report.task.id]
        return ("accepted", None) if succeeded else ("discarded", "round_failed")
