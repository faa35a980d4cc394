"""Runs Flower's SecAgg+ workflow, and has each of its calls to the `Grid` played as one stage of tasks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.common import FitIns, FitRes, Parameters
from flwr.server import LegacyContext
from flwr.server.strategy import FedAvg
from flwr.server.workflow import SecAggPlusWorkflow

from fedrig_core.devices.task import Task
from fedrig_core.draws import seeded
from fedrig_core.errors import InputError
from fedrig_core.net import flower_internals
from fedrig_core.net.secagg_plus import PROTOCOL_RECORD, stage_of
from fedrig_core.record.warn_once import WarnOnce
from fedrig_core.secure_sum.set_up import FLOWER_STAGES, Exchange, SetUp
from fedrig_server.network.plain_grid import PlainGrid
from fedrig_server.network.turn_result import SpooledReply
from fedrig_server.trainers.replies import ReplyStore

_STAGE_NAMES = {theirs: ours for ours, theirs in FLOWER_STAGES.items()}


@dataclass(frozen=True)
class SecureSum:
    """Holds the tasks whose updates were summed, and their results, whose parameters are all the mean."""

    tasks: list[Task]
    results: dict[int, FitRes]  # by device


class StagedWorkflow(PlainGrid):
    """Stands in for a workflow's grid. It holds the present stage's messages, and its replies on disk."""

    def __init__(self, warn_once: WarnOnce) -> None:
        self.messages: dict[int, Message] = {}  # by device
        self._replies = ReplyStore(warn_once)  # of the present stage
        self._warn_once = warn_once
        self._exchange: Exchange | None = None
        self._delivered: list[Task] = []
        self._summed: list[Task] = []
        self._is_playing = False  # a stage, so that what is raised is not the workflow's

    def play(
        self,
        workflow: SecAggPlusWorkflow,
        set_up: SetUp,
        exchange: Exchange,
        round_number: int,
        orders: Mapping[int, FitIns],
        model: ArrayRecord,
    ) -> SecureSum | None:
        """Returns None if the workflow cannot unmask the sum. The uploads are deleted either way."""
        strategy = _Relay(orders, self)
        state = RecordDict({"config": ConfigRecord({"current_round": round_number}), "parameters": model})
        context = Context(flower_internals.RUN_ID, flower_internals.SERVER_NODE_ID, {}, state, {})
        self._exchange, self._is_playing, self.messages = exchange, False, {}
        try:
            with seeded(set_up.seed), flower_internals.secagg_log_hidden():
                workflow(self, LegacyContext(context, strategy=strategy))
        except (LookupError, TypeError, ValueError, EOFError) as error:
            if self._is_playing or not self.messages:
                raise
            self._warn_once(f"Flower's SecAgg+ could not finish some rounds: {error!r}.", "workflow")
            return None
        finally:
            self.release()
        if not self.messages:
            raise InputError("The app's SecAgg+ workflow ended without sending any message.")
        return SecureSum(self._summed, strategy.results) if strategy.results else None

    def add_reply(self, task: Task, reply: SpooledReply) -> None:
        self._replies.add(task, reply)
        self._delivered.append(task)

    def release(self) -> None:
        self._replies.release(self._delivered)
        self._delivered = []

    def sound_reply(self, task: Task) -> Message | str:
        """Returns the reply, which may be an error, or the cause of its rejection."""
        reply = self._replies.load(task)
        if isinstance(reply, str) or reply.has_error() or PROTOCOL_RECORD in reply.content.config_records:
            return reply
        return "malformed"

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        self.release()
        if not (by_device := {message.metadata.dst_node_id: message for message in messages}):
            return []
        self.messages = by_device
        assert self._exchange is not None
        stage = _STAGE_NAMES[str(stage_of(next(iter(self.messages.values()))))]
        self._replies, self._is_playing = ReplyStore(partial(self._warn_of_error, stage)), True
        answered = self._exchange(stage, sorted(self.messages))
        self._is_playing = False
        if stage == "masked_update":
            self._summed = answered
        return _Replies(answered, self._replies)

    def get_node_ids(self) -> Iterable[int]:
        return sorted(self.messages)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        raise InputError("The app's SecAgg+ workflow should send its stages with grid.send_and_receive.")

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return []

    def _warn_of_error(self, stage: str, text: str) -> None:
        if stage != "masked_update":  # the only one that trains
            text = f"Some devices failed in the stage {stage} of SecAgg+: {text.partition(': ')[2]}"
        self._warn_once(text, stage)


class _Replies:
    """Reads a stage's replies from disk each time, so that a cohort's uploads need not fit in memory."""

    def __init__(self, tasks: Sequence[Task], store: ReplyStore) -> None:
        self._tasks, self._store = tasks, store

    def __iter__(self) -> Iterator[Message]:
        return (reply for reply in map(self._store.load, self._tasks) if isinstance(reply, Message))


class _Relay(FedAvg):
    """Gives the workflow the orders that are already written, and keeps its results for the aggregator."""

    def __init__(self, orders: Mapping[int, FitIns], grid: PlainGrid) -> None:
        super().__init__()
        proxy = flower_internals.legacy_parts()[1]
        self._orders = [
            (proxy(device, grid, flower_internals.RUN_ID), orders[device]) for device in sorted(orders)
        ]
        self.results: dict[int, FitRes] = {}

    def configure_fit(self, server_round: int, parameters: Parameters, client_manager: Any) -> Any:
        return self._orders

    def aggregate_fit(self, server_round: int, results: Any, failures: Any) -> Any:
        self.results = {proxy.node_id: result for proxy, result in results}
        return results[0][1].parameters, {}
