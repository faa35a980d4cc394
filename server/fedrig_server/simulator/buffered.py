"""FedBuff in the simulator: training the updates that reach the buffer."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from fedrig_core.algorithms.fedavg import Broadcast, Reply, Update, model_of
from fedrig_core.devices.task import Task
from fedrig_core.learning.training import Job, Trained
from fedrig_core.learning.weights import Weights
from fedrig_server.buffering.learner import BufferLearner
from fedrig_server.checkpoint import Learnt
from fedrig_server.federation import Federation
from fedrig_server.simulator import store
from fedrig_server.simulator.cohort import CohortTrainer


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
