"""Runs asynchronous rounds, as FedBuff does: tasks start one by one, and a round is one full buffer.

A device has one task at a time, none while its update waits, and starts one a round at most. So a buffer
holds B different devices, and (round, device) names a task and its draws, as it does in synchronous rounds.

A round fails if every place is empty and nobody can be found, or once it has lost too many tasks. That
keeps the buffer and the tasks in flight, and only ensures that a run ends.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from fedrig_core.devices.task import Ending, Origin, Report, Task
from fedrig_core.record.events import CohortSelected, RoundFailure
from fedrig_server.checkpoint import SavedState
from fedrig_server.engine.dispatcher import Dispatcher
from fedrig_server.engine.schedule import RoundResult, Schedule
from fedrig_server.federation import Federation
from fedrig_server.schedules import verdicts
from fedrig_server.schedules.places import Places

LOSSES_PER_UPDATE = 10  # that a round puts up with, beyond one for each place


class Buffer(Schedule):
    """Keeps `round.select` devices at work, and closes a round when `algorithm.buffer` updates wait."""

    tasks_outlast_rounds = True
    minimum_online = 1

    def __init__(self, federation: Federation) -> None:
        super().__init__(federation)
        self.buffer_size = self.updates_per_round = self._size = self._experiment.algorithm.buffer
        self._places = Places.at_the_start(self._experiment)
        self._running: dict[str, Task] = {}
        self._carried = RoundResult()  # the buffer of a round that failed
        self._placeless: set[int] = set()  # devices whose updates a checkpoint found in the buffer
        self._is_busy = np.zeros(self._experiment.data.devices, dtype=bool)
        self._last_start = np.zeros(self._experiment.data.devices, dtype=np.int64)  # as a round's number
        self._online = self._missing_workers = 0
        self._to_repeat: list[tuple[int, float, int, int]] = []

    @property
    def disk_bytes(self) -> int:
        tasks = self._experiment.select + self._size  # each may hold a version of the model
        return self._federation.disk_bytes(updates=tasks, versions=tasks)

    def restore(self, saved: SavedState) -> None:
        self._places, self._online = Places(**saved.facts["places"]), saved.facts["online"]
        self._to_repeat, self._placeless = saved.facts["tasks"], set(saved.facts["buffered"])

    def run_round(self, dispatcher: Dispatcher) -> RoundResult:
        # From their own start times and models, so they end as they would have.
        for origin, tasks in groupby(sorted(self._to_repeat), key=lambda task: Origin(*task[:3])):
            self._start_running(dispatcher, origin, [task[3] for task in tasks])
        self._to_repeat, self._missing_workers = [], 0

        result, self._carried = self._carried, RoundResult()
        result.failure = self._fill_buffer(dispatcher, result)
        if dispatcher.round_number == self.last_round:
            verdicts.cut_off_at_the_end(dispatcher, result, set(self._running))
            self._running.clear()
        elif result.failure in ("too_few_online", "too_few_updates"):
            self._carried = RoundResult(result.updates, screened=result.screened, loss_rms=result.loss_rms)
            result.updates = []
        self._is_busy[[report.task.job.device for report in result.updates]] = False
        result.cohort = self.cohort_of(dispatcher, result, self._online)
        result.cohort.missing_workers = self._missing_workers
        self._note_unjudged_tasks(result)
        return result

    def start(
        self, dispatcher: Dispatcher, origin: Origin, devices: Sequence[int], cohort: object = None
    ) -> list[Task]:
        stragglers = self._federation.planner.stragglers_by_chance(origin.round_number, devices)
        return dispatcher.start(origin, devices, stragglers)

    def cohort_of(self, dispatcher: Dispatcher, result: RoundResult, online: int) -> CohortSelected:
        """The tasks that a round judged stand for its cohort, so each task is in exactly one."""
        reports = *result.updates, *(report for report, _ in result.others)
        return CohortSelected(
            round=dispatcher.round_number,
            time_s=dispatcher.round_start_s,
            online=online,
            devices=sorted(report.task.job.device for report in reports),
            deadline_s=self._experiment.cutoff_s(dispatcher.round_number),
            update_fraction=1.0,
            closes_on=self._size,
        )

    def _fill_buffer(self, dispatcher: Dispatcher, result: RoundResult) -> RoundFailure | None:
        places, select = self._places, self._experiment.select
        places.begin_round(dispatcher.now_s)
        losses, hopeless_until_s = 0, 0.0
        while losses < select + LOSSES_PER_UPDATE * self._size:
            next_s = places.next_s(hopeless_until_s)
            if self._running and (report := dispatcher.next_report(next_s)):
                known = len(result.others)
                self._free_place(dispatcher, report)
                verdicts.receive(dispatcher, result, report)
                places.retry_s = places.first_retry_s(min(dispatcher.now_s, hopeless_until_s))
                hopeless_until_s = 0.0
                # Screening waits until the buffer looks full, so that the simulator trains several at once.
                has_lost_state = len(result.updates) == self._size and verdicts.screen(dispatcher, result)
                for unusable, (outcome, _) in result.others[known:]:
                    self._is_busy[unusable.task.job.device] = False
                    losses += outcome != "discarded"
                if has_lost_state:
                    return "state_reset"
                if len(result.updates) == self._size:
                    return None
                continue
            assert next_s is not None
            dispatcher.wait_until(max(dispatcher.now_s, next_s))
            has_nobody_left = self._fill_places(dispatcher)
            if places.unfilled == select:
                break
            # A place that found nobody has no hope until a task ends, or a device or a worker comes back.
            if places.unfilled and has_nobody_left and not dispatcher.missing_workers:
                hopeless_until_s = self._federation.population.unchanged_until_s(dispatcher.now_s)
            else:
                hopeless_until_s = 0.0
        return "too_few_updates" if losses else "too_few_online"

    def _fill_places(self, dispatcher: Dispatcher) -> bool:
        """Starts a task in each free place that finds a device, and returns whether no candidate is left."""
        online = dispatcher.online()
        self._online = len(online)
        self._missing_workers = max(self._missing_workers, dispatcher.missing_workers)
        free = online[~self._is_busy[online] & (self._last_start[online] < dispatcher.round_number)]
        devices = dispatcher.select(free, self._places.count_free(dispatcher.now_s))
        self._places.fill(dispatcher.now_s, len(devices))
        if devices:
            self._last_start[devices] = dispatcher.round_number
            self._start_running(dispatcher, dispatcher.origin, devices)
        return len(devices) == len(free)

    def _start_running(self, dispatcher: Dispatcher, origin: Origin, devices: list[int]) -> None:
        for task in self.start(dispatcher, origin, devices):
            self._running[task.id], self._is_busy[task.job.device] = task, True

    def _free_place(self, dispatcher: Dispatcher, report: Report) -> None:
        task = self._running.pop(report.task.id)
        dispatcher.now_s = max(dispatcher.now_s, report.ends_s)
        if task.job.device in self._placeless:
            self._placeless.remove(task.job.device)
        else:  # a server cannot know that a silent device will never answer
            has_arrived = report.ending is Ending.ARRIVED
            waited_s = None if has_arrived else self._experiment.cutoff_s(task.job.round_number)
            self._places.free(task.start_s + (waited_s or report.elapsed_s))

    def _note_unjudged_tasks(self, result: RoundResult) -> None:
        buffered = [report.task for report in self._carried.updates]
        tasks = [
            (task.job.round_number, task.start_s, task.model_version, task.job.device)
            for task in (*self._running.values(), *buffered)
        ]
        result.unjudged = [Origin(*task[:3]) for task in tasks]
        result.facts = {
            "places": vars(replace(self._places, due_s=list(self._places.due_s))),
            "online": self._online,
            "tasks": tasks,
            "buffered": [*self._placeless, *(task.job.device for task in buffered)],
        }
