"""Writes a task as a Flower message, and reads and screens the reply."""

from functools import partial

from flwr.app import Message, MessageType, RecordDict

from fedrig_core.aggregation.screening import Fault, Screener
from fedrig_core.algorithms.fedavg import Broadcast, FedAvg, Update
from fedrig_core.compression.replies import compressor_for
from fedrig_core.learning.weights import Layout, Weights
from fedrig_core.net import records
from fedrig_server.engine.interfaces import Warn


class TaskMessages:
    """Speaks with fedrig's own ClientApp. `model` gives the shapes and types that a reply must have."""

    def __init__(self, algorithm: FedAvg, layout: Layout, model: Weights, warn: Warn) -> None:
        self._layout = layout
        self._compressor = compressor_for(algorithm, layout.parameter_count)
        self._screener = Screener(algorithm, warn)
        arrays = records.to_record(layout.named(model))
        code_bytes = self._compressor.vector_bytes if self._compressor else None
        self._expected = {
            wants_model: records.update_forms(
                layout, arrays, wants_model, algorithm.reply_vectors, code_bytes
            )
            for wants_model in (False, True)
        }
        self._latest: tuple[int, RecordDict] | None = None  # one round's messages share one copy of the model

    def write(self, order: records.Order, broadcast: Broadcast, node: int) -> Message:
        if self._latest is None or self._latest[0] != order.round_number:
            self._latest = None  # so that two copies are never held at once
            self._latest = (
                order.round_number,
                records.write_arrays(self._layout, broadcast.model, broadcast.vectors),
            )
        content = RecordDict({**self._latest[1], "config": records.write_order(order, broadcast.wants_model)})
        return Message(content, node, MessageType.TRAIN)

    def read(self, reply: Message, broadcast: Broadcast, samples: int | None = None) -> Update | str:
        """Returns the update, or the cause of its rejection. `samples` is what its device is known to use."""
        if reply.has_error() and reply.error.code == records.WRONG_REPLY_CODE:
            return self._screener.reject(Fault("wrong_shape", reply.error.reason or ""))
        if reply.has_error():
            return "state_missing" if reply.error.code == records.STATE_MISSING_CODE else "error"
        if broadcast.wants_model and not any(reply.content.array_records.values()):
            return "empty"
        forms = {name: records.forms(record) for name, record in reply.content.array_records.items()}
        if forms != self._expected[broadcast.wants_model]:
            return "wrong_shape"
        decode = partial(self._compressor.decode, base=broadcast.model) if self._compressor else None
        try:
            update = records.read_update(self._layout, reply.content, decode)
        except (KeyError, TypeError, ValueError, EOFError):
            return "malformed"
        return self._screener.screen(update, samples)
