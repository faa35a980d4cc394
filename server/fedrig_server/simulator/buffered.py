"""FedBuff in the simulator: training a buffer's updates, and replaying another run's schedule."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from fedrig_core.algorithms.fedavg import Broadcast, Reply, Update, model_of
from fedrig_core.devices.task import Task
from fedrig_core.learning.training import Job, Trained
from fedrig_core.learning.weights import Weights
from fedrig_core.record import events
from fedrig_core.record.log import EventLog
from fedrig_server.buffering.learner import BufferLearner
from fedrig_server.buffering.loop import BufferLoop
from fedrig_server.checkpoint import Learnt
from fedrig_server.federation import Federation
from fedrig_server.interrupts import uninterrupted
from fedrig_server.resuming import Checkpoints
from fedrig_server.rounds.script import Script
from fedrig_server.simulator import store
from fedrig_server.simulator.cohort import CohortTrainer
from fedrig_server.simulator.fleet import SimulatedFleet, intended_report


class SimulatedBufferLearner(BufferLearner):
    def __init__(self, federation: Federation, trainer: CohortTrainer | None, work_dir: Path) -> None:
        super().__init__(federation, work_dir)
        self._trainer = trainer
        self._trained = store.TensorStore(work_dir / "updates", store.MEMORY_BYTES)
        self._trained.tidy()  # after a run that was killed
        self._sound: set[str] = set()

    def prepare(self, tasks: Sequence[Task]) -> None:
        """Only updates that reach the buffer are ever trained."""

    def screen(self, arrivals: Sequence[Task]) -> dict[str, str]:
        if self._trainer is None:
            return {}
        ordered = sorted(arrivals, key=lambda task: (task.job.round_number, task.job.device))
        for _, tasks in groupby(ordered, key=lambda task: task.job.round_number):
            self._train(self._trainer, list(tasks))
        return {task.id: "not_finite" for task in arrivals if task.id not in self._sound}

    def forget(self, task: Task) -> None:
        if task.id in self._sound:
            self._sound.remove(task.id)
            self._trained.remove(task.id)

    def _train(self, trainer: CohortTrainer, tasks: list[Task]) -> None:
        """Tasks that started in one round, and so from one model."""
        algorithm, compressor = self._algorithm, self._federation.compressor
        broadcast = Broadcast(self._model_at(tasks[0].model_version))
        id_of = {task.job: task.id for task in tasks}

        def deliver(job: Job, trained: Trained) -> None:
            reply, _ = algorithm.reply(broadcast, {}, trained)
            if compressor:
                reply = compressor.decode(compressor.encode(reply, broadcast.model, job), broadcast.model)
            if reply.is_finite():
                self._trained.put(id_of[job], Learnt.of(model_of(reply), algorithm).tensors)
                self._sound.add(id_of[job])

        trainer.train(list(id_of), lambda job: algorithm.local_problem(broadcast, {}), deliver)

    def _update_of(self, task: Task, start: Weights) -> Update:
        trained = Learnt(dict(self._trained.get(task.id))).model
        return Update(Reply(trained), self._federation.samples_used(task.job.device))


class BufferReplay(BufferLoop):
    """Tasks start when the other run's did, and are judged in the same rounds, but by their own times.

    Left to themselves, two near arrivals could change places, and every later buffer with them.
    """

    def __init__(
        self,
        federation: Federation,
        learner: BufferLearner,
        log: EventLog,
        checkpoints: Checkpoints,
        script: Script,
    ) -> None:
        super().__init__(federation, SimulatedFleet(federation), learner, log, checkpoints, script)
        self._past = script
        # By round: the version that its tasks start from, and the last round to judge one of them.
        self._version_in = {1: 0}
        self._needed_until = {
            task.started_round or 0: task.round for past in script.values() for task in past.tasks
        }
        log.follow(self._note_version)

    def _note_version(self, event: events.Event) -> None:
        if isinstance(event, events.RoundEnded):
            self._version_in[event.round + 1] = event.model_version

    def _play(self, round_number: int) -> None:
        past, start_s = self._past[round_number], self._now_s
        self._now_s, self._online = past.ending.end_s, past.selection.online
        for ended in past.tasks:
            assert ended.started_round is not None
            version = self._version_in[ended.started_round]
            report = intended_report(*self._plan(ended.started_round, [ended.device], ended.start_s, version))
            is_cut_off = ended.cause in events.CUT_OFF_CAUSES
            self._receive(report.cut_off(min(report.elapsed_s, ended.elapsed_s)) if is_cut_off else report)
        self._screen()
        with uninterrupted():
            ending = self._ending(round_number, start_s, past.ending.failure or "too_few_updates")
            if self._buffer and past.ending.failure is None:
                self._aggregate(ending)
            self._empty_buffer(("discarded", "round_failed"))
            in_use = [first for first, last in self._needed_until.items() if first <= round_number < last]
            self._record(ending, {self._version_in[first] for first in in_use})
