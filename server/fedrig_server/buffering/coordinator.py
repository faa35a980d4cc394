"""FedBuff's rounds: keeping the places filled until the buffer is.

A device has one task at a time, none while its update waits, and starts one a round at most. So a buffer
holds B different devices, and (round, device) names a task and its draws, as it does in synchronous rounds.

A round fails if every place is empty and nobody can be found, or once it has lost too many tasks. That
keeps the buffer and the tasks in flight, and only ensures that a run ends.
"""

from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from fedrig_core import seeds
from fedrig_core.devices.task import Ending, Report, Task
from fedrig_core.record import events
from fedrig_core.record.log import EventLog
from fedrig_server.buffering.learner import BufferLearner
from fedrig_server.buffering.loop import BufferLoop
from fedrig_server.buffering.places import Places
from fedrig_server.checkpoint import SavedState
from fedrig_server.federation import Federation
from fedrig_server.interrupts import uninterrupted
from fedrig_server.resuming import Checkpoints
from fedrig_server.rounds.interfaces import Fleet
from fedrig_server.rounds.protocol import Verdict

LOSSES_PER_UPDATE = 10  # that a round puts up with, beyond one for each place


class BufferCoordinator(BufferLoop):
    """It is what a checkpoint saves, since tasks in flight outlast their round."""

    def __init__(
        self,
        federation: Federation,
        fleet: Fleet,
        learner: BufferLearner,
        log: EventLog,
        checkpoints: Checkpoints,
    ) -> None:
        super().__init__(federation, fleet, learner, log, checkpoints)
        devices = self._experiment.data.devices
        self._places = Places.at_the_start(self._experiment)
        self._in_flight: dict[str, Task] = {}
        self._placeless: set[int] = set()  # devices whose updates a checkpoint found in the buffer
        self._is_busy = np.zeros(devices, dtype=bool)
        self._last_start = np.zeros(devices, dtype=np.int64)  # as a round's number
        self._losses = 0
        self._to_repeat: list[tuple[int, float, int, int]] = []
        self._at_the_close: dict[str, Any] = {}

    def learnt(self) -> SavedState:
        learnt = self._learner.learnt()
        return SavedState(learnt.tensors, learnt.facts | self._at_the_close)

    def restore(self, learnt: SavedState) -> None:
        self._learner.restore(learnt)
        self._places, self._online = Places(**learnt.facts["places"]), learnt.facts["online"]
        self._to_repeat, self._placeless = learnt.facts["tasks"], set(learnt.facts["buffered"])

    def _play(self, round_number: int) -> None:
        start_s = self._now_s
        # From their own start times and models, so they end as they would have.
        for start, tasks in groupby(sorted(self._to_repeat), key=lambda task: task[:3]):
            started_round, started_s, version = start
            self._dispatch(self._plan(started_round, [task[3] for task in tasks], started_s, version))
        self._to_repeat = []
        failure = self._fill_buffer(round_number)
        is_last = round_number == self._last_round
        for report in self._fleet.cancel(set(self._in_flight)) if is_last else ():
            del self._in_flight[report.task.id]
            self._receive(report.cut_off(min(report.elapsed_s, self._now_s - report.task.start_s)))
        with uninterrupted():  # the saved model must be the one that the log describes
            ending = self._ending(round_number, start_s, failure)
            if failure is None:
                self._aggregate(ending)
            elif is_last:
                self._empty_buffer(("discarded", "round_failed"))
            self._conclude(ending)

    def _fill_buffer(self, round_number: int) -> events.RoundFailure | None:
        places, size, select = self._places, self._experiment.algorithm.buffer, self._experiment.select
        places.begin_round(self._now_s)
        self._losses, hopeless_until_s = 0, 0.0
        while self._losses < select + LOSSES_PER_UPDATE * size:
            next_s = places.next_s(hopeless_until_s)
            if self._in_flight and (report := self._fleet.next_event(next_s)):
                self._land(report)
                places.retry_s = places.first_retry_s(min(self._now_s, hopeless_until_s))
                hopeless_until_s = 0.0
                if len(self._buffer) == size:
                    self._screen()
                if len(self._buffer) == size:
                    return None
                continue
            assert next_s is not None
            self._now_s = self._fleet.advance(max(self._now_s, next_s))
            self._fill_places(round_number)
            if places.unfilled == select:
                break
            # A place that found nobody has no hope until a task ends, or a device or a worker comes back.
            if places.unfilled and not self._fleet.missing_workers:
                hopeless_until_s = self._federation.population.unchanged_until_s(self._now_s)
            else:
                hopeless_until_s = 0.0
        return "too_few_updates" if self._losses else "too_few_online"

    def _fill_places(self, round_number: int) -> None:
        online = self._fleet.online()
        self._online = len(online)
        self._missing_workers = max(self._missing_workers, self._fleet.missing_workers)
        free = online[~self._is_busy[online] & (self._last_start[online] < round_number)]
        if count := self._places.fill(self._now_s, len(free)):
            devices = seeds.lowest_draws(self._experiment.seed, "selection", round_number, free, count)
            self._last_start[devices] = round_number
            self._dispatch(self._plan(round_number, devices, self._now_s, self._model_version))

    def _dispatch(self, tasks: list[Task]) -> None:
        for task in tasks:
            self._in_flight[task.id], self._is_busy[task.job.device] = task, True
        self._fleet.dispatch(tasks)

    def _land(self, report: Report) -> None:
        task = self._in_flight.pop(report.task.id)
        self._now_s = max(self._now_s, task.start_s + report.elapsed_s)
        if task.job.device in self._placeless:
            self._placeless.remove(task.job.device)
        else:  # a server cannot know that a silent device will never answer
            waited_s = (
                None if report.ending is Ending.ARRIVED else self._experiment.cutoff_s(task.job.round_number)
            )
            self._places.free(task.start_s + (waited_s or report.elapsed_s))
        self._receive(report)

    def _judge(self, report: Report, verdict: Verdict) -> None:
        super()._judge(report, verdict)
        self._is_busy[report.task.job.device] = False
        self._losses += verdict[0] not in ("accepted", "discarded")

    def _conclude(self, ending: events.RoundEnded) -> None:
        buffered = [report.task for report in self._buffer]
        tasks = [*self._in_flight.values(), *buffered]
        self._at_the_close = {
            "places": vars(replace(self._places, due_s=list(self._places.due_s))),
            "online": self._online,
            "tasks": [
                (each.job.round_number, each.start_s, each.model_version, each.job.device) for each in tasks
            ],
            "buffered": [*self._placeless, *(task.job.device for task in buffered)],
        }
        self._record(ending, {task.model_version for task in tasks})
