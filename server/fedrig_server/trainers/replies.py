"""Holds the replies that fedrig's own `Grid` has spooled to disk, until their tasks are judged."""

import gc
from collections.abc import Sequence

from flwr.app import Message

from fedrig_core.devices.task import Task
from fedrig_core.net import records
from fedrig_core.net.wire import MalformedMessageError
from fedrig_core.record.warn_once import WarnOnce
from fedrig_server.engine.interfaces import Warn
from fedrig_server.network.turn_result import SpooledReply


class ReplyStore:
    """Loads a task's reply on demand, so that a round's updates need not fit in memory."""

    def __init__(self, warn: Warn) -> None:
        self._warn_once = WarnOnce(warn)
        self._replies: dict[str, SpooledReply] = {}

    def add(self, task: Task, reply: SpooledReply) -> None:
        self._replies[task.id] = reply

    def load(self, task: Task) -> Message | str:
        """Returns the reply, or the cause of its rejection if it is no answer to this task."""
        try:
            reply = self._replies[task.id].load()
        except MalformedMessageError:
            return "malformed"
        if reply.metadata.src_node_id != task.job.device:
            return "malformed"
        if reply.metadata.reply_to_message_id != task.id:
            return "repeated"
        if reply.has_error() and reply.error.code not in records.OWN_ERROR_CODES:
            self._warn_once(f"Training failed on device {task.job.device}: {reply.error.reason}", "error")
        return reply

    def release(self, tasks: Sequence[Task]) -> None:
        for task in tasks:
            if reply := self._replies.pop(task.id, None):
                reply.path.unlink(missing_ok=True)  # a later attempt that was stopped has removed it
        if tasks:
            gc.collect()  # a stopped task's frames form cycles, which hold copies of the model
