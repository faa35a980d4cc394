"""FedBuff over the network: the strategy writes each task's message, and checks its reply."""

import gc
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from flwr.app import ConfigRecord, Message
from flwr.serverapp import Grid

from fedrig_core.algorithms.fedavg import Update
from fedrig_core.devices.task import Task
from fedrig_core.learning.weights import Weights
from fedrig_core.net import records
from fedrig_server.buffering.learner import BufferLearner
from fedrig_server.federation import Federation
from fedrig_server.flower.learner import Mailroom
from fedrig_server.flower.nodes import Nodes
from fedrig_server.flower.strategy import AlgorithmStrategy


class StrategyBufferLearner(BufferLearner, Mailroom):
    def __init__(
        self, federation: Federation, grid: Grid, work_dir: Path, warn: Callable[[str], None]
    ) -> None:
        BufferLearner.__init__(self, federation, work_dir)
        Mailroom.__init__(self, warn)
        self._grid = grid
        self._strategy = AlgorithmStrategy(
            federation.algorithm, federation.layout, federation.population_weight(), warn
        )
        self._tasks: dict[int, Task] = {}  # by device, which has one at a time

    def prepare(self, tasks: Sequence[Task]) -> None:
        """Only the latest messages are kept, since each holds a copy of the model."""
        self._tasks |= {task.job.device: task for task in tasks}
        arrays = records.to_record(self._federation.layout.named(self._model_at(tasks[0].model_version)))
        nodes = Nodes([task.job.device for task in tasks], lambda: self._grid)
        messages = self._strategy.configure_train(tasks[0].job.round_number, arrays, ConfigRecord(), nodes)
        self._messages = {message.metadata.dst_node_id: message for message in messages}

    def message_for(self, device: int, task_id: str, steps: int) -> Message:
        if device not in self._messages:  # a pool tries its task again
            self.prepare([self._tasks[device]])
        message = self._messages[device]
        message.content.config_records["config"].update({"task-id": task_id, "steps": steps})
        return message

    def screen(self, arrivals: Sequence[Task]) -> dict[str, str]:
        def fault_of(reply: Message) -> str | None:
            task = self._tasks[reply.metadata.src_node_id]
            found = self._read(task, reply, self._model_at(task.model_version))
            return found if isinstance(found, str) else None

        return self._rejections(arrivals, fault_of)

    def forget(self, task: Task) -> None:
        del self._tasks[task.job.device]
        if reply := self._replies.pop(task.id, None):
            reply.path.unlink()

    def keep_only(self, versions: Collection[int]) -> None:
        super().keep_only(versions)
        gc.collect()  # a stopped task's frames form cycles, which hold copies of the model

    def _update_of(self, task: Task, start: Weights) -> Update:
        update = self._read(task, self._replies[task.id].load(), start)
        assert isinstance(update, Update)
        return update

    def _read(self, task: Task, reply: Message, start: Weights) -> Update | str:
        return self._strategy.update_in(reply, self._federation.samples_used(task.job.device), start)
