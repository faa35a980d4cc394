"""FedBuff in the simulator: training the updates that reach the buffer."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from fedrig_core.algorithms.fedavg import Broadcast, Reply, State, Update, model_of
from fedrig_core.devices.task import Task
from fedrig_core.learning.weights import Weights
from fedrig_server import tensor_store as store
from fedrig_server.buffering.learner import BufferLearner
from fedrig_server.checkpoint import SavedState
from fedrig_server.federation import Federation
from fedrig_server.simulator.exchange import Exchange


class SimulatedBufferLearner(BufferLearner):
    def __init__(self, federation: Federation, exchange: Exchange | None, work_dir: Path) -> None:
        super().__init__(federation, work_dir)
        self._exchange = exchange
        self._trained = store.TensorStore(work_dir / "updates", store.MEMORY_BYTES)
        self._trained.tidy()  # after a run that was killed
        self._sound: set[str] = set()

    def prepare(self, tasks: Sequence[Task]) -> None:
        """Only updates that reach the buffer are ever trained."""

    def screen(self, arrivals: Sequence[Task]) -> dict[str, str]:
        if self._exchange is None:
            return {}
        ordered = sorted(arrivals, key=lambda task: (task.job.round_number, task.job.device))
        rejections: dict[str, str] = {}
        for _, tasks in groupby(ordered, key=lambda task: task.job.round_number):
            rejections |= self._train(self._exchange, list(tasks))
        return rejections

    def forget(self, task: Task) -> None:
        if task.id in self._sound:
            self._sound.remove(task.id)
            self._trained.remove(task.id)

    def _train(self, exchange: Exchange, tasks: list[Task]) -> dict[str, str]:
        """Trains tasks that started in one round, and so from one model. Returns the causes of rejection."""
        broadcast = Broadcast(self._model_at(tasks[0].model_version))
        id_of = {task.job.device: task.id for task in tasks}

        def keep(device: int, update: Update, pending: State) -> None:
            self._trained.put(id_of[device], SavedState.of(model_of(update.reply), self._algorithm).tensors)
            self._sound.add(id_of[device])

        causes = exchange.run([task.job for task in tasks], broadcast, lambda device: {}, keep)
        return {id_of[device]: cause for device, cause in causes.items()}

    def _update_of(self, task: Task, start: Weights) -> Update:
        trained = SavedState(dict(self._trained.get(task.id))).model
        return Update(Reply(trained), self._federation.samples_used(task.job.device))
