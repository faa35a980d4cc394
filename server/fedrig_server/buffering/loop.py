"""Judging FedBuff's tasks, and recording a round of them, however they came to start."""

from collections.abc import Collection, Sequence

from fedrig_core.devices.task import Ending, Report, Task
from fedrig_core.record import events
from fedrig_core.record.log import EventLog
from fedrig_server.buffering.learner import BufferLearner
from fedrig_server.federation import Federation
from fedrig_server.resuming import Checkpoints
from fedrig_server.rounds.interfaces import Fleet
from fedrig_server.rounds.loop import RoundLoop
from fedrig_server.rounds.protocol import Verdict, classify_missing_update
from fedrig_server.rounds.script import Script


class BufferLoop(RoundLoop):
    def __init__(
        self,
        federation: Federation,
        fleet: Fleet,
        learner: BufferLearner,
        log: EventLog,
        checkpoints: Checkpoints,
        script: Script | None = None,
    ) -> None:
        super().__init__(federation, fleet, lambda: learner.model, log, checkpoints, script)
        self._learner = learner
        self._payload = federation.first_payload()
        self._buffer: list[Report] = []
        self._screened = 0  # of the buffer's first updates
        self._judged: list[tuple[Report, Verdict]] = []  # in this round
        self._online = self._missing_workers = 0

    def _plan(self, round_number: int, devices: Sequence[int], start_s: float, version: int) -> list[Task]:
        tasks = self._federation.planner.plan(round_number, devices, start_s, self._payload, version)
        self._learner.prepare(tasks)
        return tasks

    def _receive(self, report: Report) -> None:
        cap = self._experiment.algorithm.max_staleness
        if report.ending is Ending.CUT_OFF:
            self._judge(report, ("discarded", "run_ended"))
        elif report.ending is not Ending.ARRIVED:
            self._judge(report, classify_missing_update(report))
        elif cap is not None and self._model_version - report.task.model_version > cap:
            self._judge(report, ("discarded", "stale"))
        else:
            self._buffer.append(report)

    def _screen(self) -> None:
        """Left until the buffer looks full, so that the simulator trains several updates at once."""
        sound, unseen = self._buffer[: self._screened], self._buffer[self._screened :]
        rejections = self._learner.screen([report.task for report in unseen])
        for report in unseen:
            if report.task.id in rejections:
                self._judge(report, ("rejected", rejections[report.task.id]))
            else:
                sound.append(report)
        self._buffer, self._screened = sound, len(sound)

    def _judge(self, report: Report, verdict: Verdict) -> None:
        self._judged.append((report, verdict))
        self._learner.forget(report.task)

    def _empty_buffer(self, verdict: Verdict) -> None:
        for report in self._buffer:
            self._judge(report, verdict)
        self._buffer, self._screened = [], 0

    def _aggregate(self, ending: events.RoundEnded) -> None:
        accepted = sorted((report.task for report in self._buffer), key=lambda task: task.job.device)
        staleness = [self._model_version - task.model_version for task in accepted]
        self._learner.aggregate(accepted)
        self._succeed(ending, accepted, {"mean_staleness": sum(staleness) / len(staleness)})
        self._empty_buffer(("accepted", None))

    def _record(self, ending: events.RoundEnded, versions_in_use: Collection[int]) -> None:
        """The tasks that a round judged stand for its cohort, so each task is in exactly one."""
        ended = [self._task_event(report, *verdict) for report, verdict in self._judged]
        ended.sort(key=lambda task: (task.device, task.round))
        for task in ended:
            task.started_round, task.round = task.round, ending.round
        cohort = events.CohortSelected(
            round=ending.round,
            time_s=ending.start_s,
            online=self._online,
            devices=[task.device for task in ended],
            deadline_s=self._experiment.cutoff_s(ending.round),
            update_fraction=1.0,
            missing_workers=self._missing_workers,
            closes_on=self._experiment.algorithm.buffer,
        )
        self._judged, self._missing_workers = [], 0
        self._learner.keep_only(versions_in_use)
        self._close(cohort, *ended, ending=ending)
