"""Hosts a Flower strategy under fedrig's round protocol, in place of `Strategy.start()`."""

import gc
from collections.abc import Callable, Sequence

from flwr.app import ConfigRecord, Message
from flwr.serverapp import Grid

from fedrig_core.devices.task import Payload, Task
from fedrig_core.learning.weights import Weights
from fedrig_core.net import records
from fedrig_core.net.wire import MalformedMessageError
from fedrig_server.checkpoint import SavedState
from fedrig_server.federation import Federation
from fedrig_server.flower.nodes import Nodes
from fedrig_server.flower.strategy import AlgorithmStrategy
from fedrig_server.network.turn import SpooledReply
from fedrig_server.rounds.interfaces import Screening


class Mailroom:
    """A round's messages, and the replies that wait on disk."""

    def __init__(self, warn: Callable[[str], None]) -> None:
        self._warn = warn
        self._warned: set[str] = set()
        self._messages: dict[int, Message] = {}
        self._replies: dict[str, SpooledReply] = {}

    def deliver(self, task: Task, reply: SpooledReply) -> None:
        self._replies[task.id] = reply

    def warn_once(self, text: str, topic: str | None = None) -> None:
        if (topic or text) not in self._warned:
            self._warned.add(topic or text)
            self._warn(text)

    def _clear(self) -> None:
        while self._replies:
            self._replies.popitem()[1].path.unlink()
        gc.collect()  # a cancelled task's frames form cycles, which hold copies of the model

    def _rejections(
        self, arrivals: Sequence[Task], fault_of: Callable[[Message], str | None]
    ) -> dict[str, str]:
        def fault(task: Task) -> str | None:
            try:
                reply = self._replies[task.id].load()
            except MalformedMessageError:
                return "malformed"
            if reply.metadata.src_node_id != task.job.device:
                return "malformed"
            if reply.metadata.reply_to_message_id != task.id:
                return "repeated"
            if (found := fault_of(reply)) == "error":
                self.warn_once(
                    f"Training failed on device {task.job.device}: {reply.error.reason}", "training"
                )
            return found

        return {task.id: found for task in arrivals if (found := fault(task))}


class StrategyLearner(Mailroom):
    def __init__(self, federation: Federation, grid: Grid, warn: Callable[[str], None]) -> None:
        super().__init__(warn)
        self._federation = federation
        self._grid = grid
        self._strategy = AlgorithmStrategy(
            federation.algorithm, federation.layout, federation.population_weight(), warn
        )
        self._arrays = records.to_record(federation.layout.named(federation.initial_model))
        self._round_number = 0

    @property
    def model(self) -> Weights:
        return records.read_model(self._federation.layout, self._arrays)

    def configure(self, round_number: int, cohort: Sequence[int]) -> tuple[Sequence[int], Payload]:
        self._clear()
        self._round_number = round_number
        grid = Nodes(cohort, lambda: self._grid)
        messages = self._strategy.configure_train(round_number, self._arrays, ConfigRecord(), grid)
        self._messages = {message.metadata.dst_node_id: message for message in messages}
        return sorted(self._messages), self._federation.payload(self._strategy.broadcast)

    def message_for(self, device: int, task_id: str, steps: int) -> Message:
        """The strategy holds the same config record, so it commits state under this id."""
        message = self._messages[device]
        message.content.config_records["config"].update({"task-id": task_id, "steps": steps})
        return message

    def screen(self, arrivals: Sequence[Task]) -> Screening:
        loss_rms: dict[str, float] = {}

        def fault_of(reply: Message) -> str | None:
            found = self._strategy.update_in(reply, self._federation.samples_used(reply.metadata.src_node_id))
            if isinstance(found, str):
                return found
            if found.loss_rms is not None:
                loss_rms[reply.metadata.reply_to_message_id] = found.loss_rms
            return None

        rejections = self._rejections(arrivals, fault_of)
        if "state_missing" not in rejections.values():
            return Screening(rejections, loss_rms=loss_rms)
        self._strategy.reset_state()
        self._warn(
            "A device had lost its algorithm state, so the server's and every device's start again from zero "
            f"(state epoch {self._strategy.state_epoch})."
        )
        return Screening(rejections, state_was_reset=True, loss_rms=loss_rms)

    def aggregate(self, accepted: Sequence[Task]) -> dict[str, float]:
        replies = (self._replies[task.id].load() for task in accepted)
        arrays, _ = self._strategy.aggregate_train(self._round_number, replies)
        assert arrays is not None
        self._arrays = arrays
        return dict(self._strategy.algorithm.diagnostics)

    def learnt(self) -> SavedState:
        """The devices' state is in the workers' files, under the ids of the tasks that made it."""
        strategy = self._strategy
        accepted = strategy.last_accepted if strategy.algorithm.state_vectors else {}
        return SavedState.of(
            self.model, strategy.algorithm, last_accepted=accepted, state_epoch=strategy.state_epoch
        )

    def restore(self, learnt: SavedState) -> None:
        strategy = self._strategy
        self._arrays = records.to_record(self._federation.layout.named(learnt.restore(strategy.algorithm)))
        strategy.last_accepted = {
            int(device): task_id for device, task_id in learnt.facts["last_accepted"].items()
        }
        strategy.state_epoch = learnt.facts["state_epoch"]
