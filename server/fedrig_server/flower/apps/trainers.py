"""Sends a Flower app's training messages, and screens the replies before its strategy sees them.

Errors, arrays that are not finite and a negative `num-examples` are rejected. A task's changes to
`Context.state` count if its reply arrives. Arrays cross the shaped link, and other records do once they
exceed 4 kB.
"""

import math
from collections.abc import Iterable, Sequence

import numpy as np
from flwr.app import ArrayRecord, Message

from fedrig_core.devices.task import Report, Task
from fedrig_server.engine.interfaces import Screening, Trainers
from fedrig_server.flower.apps.aggregator import AppAggregator, tensors, tensors_in
from fedrig_server.flower.apps.federation import AppFederation
from fedrig_server.flower.apps.shapes import Shapes, mismatched_replies
from fedrig_server.network.turn_result import SpooledReply
from fedrig_server.trainers.replies import ReplyStore


class AppTrainers(Trainers[Message]):
    """Has the app's own ClientApp train the devices, on the messages that its strategy wrote."""

    def __init__(self, federation: AppFederation, app: AppAggregator) -> None:
        self._stated_samples = federation.stated_samples  # which its copy after the trial shares
        self._app = app
        self._replies = ReplyStore(app.warn_once)
        self._elapsed_s: dict[str, float] = {}

    def trial_messages(self) -> list[Message]:
        return self._app.trial_messages()

    def message_for(self, task: Task) -> Message:
        return self._app.messages[task.job.device]

    def deliver(self, report: Report, reply: SpooledReply) -> None:
        task = report.task
        self._replies.add(task, reply)
        self._elapsed_s[task.id] = report.elapsed_s
        self._note_samples(task, reply)

    def collect(self, arrived: Sequence[Task]) -> Screening:
        app, rejections = self._app, {}
        shapes: dict[str, Shapes] = {}
        errors: list[Message] = []
        for task in arrived:
            if isinstance(reply := self._replies.load(task), str):
                rejections[task.id] = reply
            elif fault := _fault_of(reply) or self._fault_of_weight(reply):
                rejections[task.id] = fault
                errors += [reply] if reply.has_error() else []
            else:
                shapes[task.id] = _shapes(reply.content.array_records.values())
        app.note_errors("training", errors, len(arrived))
        odd = mismatched_replies(app.strategy, _shapes([app.arrays]), shapes, app.warn_once)
        return Screening(rejections | dict.fromkeys(odd, "wrong_shape"))

    def update_of(self, task: Task) -> Message:
        """Dates the reply by device time, since wall time says nothing of a device in a pool."""
        reply = self._replies.load(task)
        assert isinstance(reply, Message)
        reply.metadata.created_at = self.message_for(task).metadata.created_at + self._elapsed_s[task.id]
        return reply

    def settle(self, tasks: Sequence[Task], accepted: Sequence[Task]) -> None:
        self._replies.release(tasks)
        self._elapsed_s.clear()

    def _note_samples(self, task: Task, reply: SpooledReply) -> None:
        if not (outline := reply.outline()).has_error():
            self._stated_samples[task.job.device] = round(self._app.scorer.samples(outline.content) or 0)

    def _fault_of_weight(self, reply: Message) -> str | None:
        """A weight that is negative or NaN would spoil the strategy's mean in silence."""
        key = self._app.weight_key
        for record in reply.content.metric_records.values():
            weight = record.get(key) if key else None
            if isinstance(weight, int | float) and not 0 <= weight < math.inf:
                self._app.warn_once(f"Some replies state '{key}' = {weight}, and are rejected.", "weight")
                return "malformed"
        return None


def _shapes(records: Iterable[ArrayRecord]) -> Shapes:
    return frozenset((name, tuple(value.shape)) for each in records for name, value in tensors(each).items())


def _fault_of(reply: Message) -> str | None:
    if reply.has_error():
        return "error"
    try:
        return None if all(np.isfinite(value.numpy()).all() for value in tensors_in(reply)) else "not_finite"
    except (ValueError, EOFError, TypeError):
        return "malformed"
