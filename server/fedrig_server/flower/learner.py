"""Hosts a Flower strategy under fedrig's round protocol, in place of `Strategy.start()`."""

import gc
from collections.abc import Callable, Iterable, Sequence

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from fedrig_core.devices.task import Payload, Task
from fedrig_core.learning.weights import Weights
from fedrig_core.net import records
from fedrig_core.net.flower_internals import Run
from fedrig_core.net.wire import MalformedMessageError
from fedrig_server.federation import Federation
from fedrig_server.flower.strategy import AlgorithmStrategy
from fedrig_server.network.turn import SpooledReply
from fedrig_server.rounds.interfaces import Screening


class StrategyLearner:
    def __init__(self, federation: Federation, grid: Grid, warn: Callable[[str], None]) -> None:
        self._federation = federation
        self._grid = grid
        self._warn = warn
        self._strategy = AlgorithmStrategy(
            federation.algorithm, federation.layout, federation.population_weight()
        )
        self._arrays = records.to_record(federation.layout.named(federation.initial_model))
        self._round_number = 0
        self._messages: dict[int, Message] = {}
        self._replies: dict[str, SpooledReply] = {}
        self._has_shown_error = False

    @property
    def model(self) -> Weights:
        return records.read_model(self._federation.layout, self._arrays)

    def configure(self, round_number: int, cohort: Sequence[int]) -> tuple[Sequence[int], Payload]:
        while self._replies:
            self._replies.popitem()[1].path.unlink()
        gc.collect()  # a cancelled task's frames form cycles, which hold copies of the model
        self._round_number = round_number
        grid = _Cohort(self._grid, cohort)
        messages = self._strategy.configure_train(round_number, self._arrays, ConfigRecord(), grid)
        self._messages = {message.metadata.dst_node_id: message for message in messages}
        broadcast = self._federation.algorithm.broadcast(self._federation.initial_model, round_number)
        return sorted(self._messages), self._federation.payload(broadcast)

    def message_for(self, device: int, task_id: str, steps: int) -> Message:
        """The strategy holds the same config record, so it commits state under this id."""
        message = self._messages[device]
        message.content.config_records["config"].update({"task-id": task_id, "steps": steps})
        return message

    def deliver(self, task_id: str, reply: SpooledReply) -> None:
        self._replies[task_id] = reply

    def screen(self, arrivals: Sequence[Task]) -> Screening:
        rejections = {task.id: fault for task in arrivals if (fault := self._fault_of(task))}
        if "state_missing" not in rejections.values():
            return Screening(rejections)
        self._strategy.reset_state()
        self._warn(
            "A device had lost its algorithm state, so the server's and every device's start again from zero "
            f"(state epoch {self._strategy.state_epoch})."
        )
        return Screening(rejections, state_was_reset=True)

    def aggregate(self, accepted: Sequence[Task]) -> dict[str, float]:
        replies = (self._replies[task.id].load() for task in accepted)
        arrays, metrics = self._strategy.aggregate_train(self._round_number, replies)
        assert arrays is not None and metrics is not None
        self._arrays = arrays
        return {name: value for name, value in metrics.items() if isinstance(value, float)}

    def _fault_of(self, task: Task) -> str | None:
        try:
            reply = self._replies[task.id].load()
        except MalformedMessageError:
            return "malformed"
        if reply.metadata.src_node_id != task.job.device:
            return "malformed"
        fault = self._strategy.fault_of(reply)
        if fault == "error" and not self._has_shown_error:
            self._has_shown_error = True
            self._warn(f"Training failed on device {task.job.device}: {reply.error.reason}")
        return fault


class _Cohort(Grid):
    """A grid whose only nodes are the selected devices."""

    def __init__(self, grid: Grid, nodes: Sequence[int]) -> None:
        self._grid = grid
        self._nodes = nodes

    def get_node_ids(self) -> Iterable[int]:
        return self._nodes

    def set_run(self, run: Run) -> None:
        self._grid.set_run(run)

    @property
    def run(self) -> Run:
        return self._grid.run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return self._grid.create_message(content, message_type, dst_node_id, group_id, ttl)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        return self._grid.push_messages(messages)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return self._grid.pull_messages(message_ids)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        return self._grid.send_and_receive(messages, timeout=timeout)
