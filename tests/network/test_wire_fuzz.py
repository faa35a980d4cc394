"""Whatever a worker uploads, the server either names a fault or gets a sound update.

For a long run: FUZZ_EXAMPLES=100000 pytest tests/network/test_wire_fuzz.py --timeout 0
"""

import os

import pytest
import torch
from flwr.app import Message, RecordDict
from flwr.proto.message_pb2 import Message as MessageProto
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from fedrig_core.algorithms import ALGORITHMS
from fedrig_core.algorithms.fedavg import Reply, Update
from fedrig_core.experiment.schema import Experiment
from fedrig_core.learning.weights import Layout
from fedrig_core.net import flower_internals, records, wire
from fedrig_core.net.rig_pb2 import Envelope
from fedrig_server.network.turn_result import SpooledReply
from fedrig_server.trainers.messages import TaskMessages

many = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", "150")))
# Each is a place, how many bytes go, and what comes instead.
edits = st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 3), st.binary(max_size=3)), max_size=3)
sizes = st.one_of(st.integers(0, 200), st.sampled_from([2**31, 2**40, 2**63, 2**64 - 1]))
header_words = st.sampled_from(
    ["{", "}", "(", ")", "[", "]", ":", ",", "'descr'", "'shape'", "'fortran_order'", "'<f4'", "'>f4'", "'O'",
     "True", "False", "3", "-1", "2", "9" * 30, "'", "\\", "\n", "\0", "1L", "-" * 3000]
)  # fmt: skip


class Inbox:
    def __init__(self, spool):
        flower_internals.become_server()
        module = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3))
        self.layout, self.spool = Layout(module), spool
        self.model = self.layout.read(module)
        algorithm = ALGORITHMS["scaffold"](Experiment(task="digits"))
        self.messages = TaskMessages(algorithm, self.layout, self.model, print)
        self.broadcast = algorithm.broadcast(self.model, 1)
        update = Update(Reply(self.model, {"control_change": torch.ones(15)}), samples=9)
        content = records.write_update(self.layout, update, 1)
        self.envelope, values = wire.pack(Message(content, reply_to=Message(RecordDict(), 0, "train")))
        self.values = b"".join(values)

    def fault_of(self, envelope, values):
        self.spool.write_bytes(values)
        try:
            reply = SpooledReply(envelope, self.spool).load()
        except wire.MalformedMessageError:
            return "malformed"
        if isinstance(update := self.messages.read(reply, self.broadcast), str):
            return update
        assert update.samples > 0 and update.reply.is_finite()
        assert update.reply.model.parameters.shape == update.reply.vectors["control_change"].shape == (15,)
        assert update.reply.model.nbytes == self.model.nbytes
        return None

    def with_message(self, message):
        return Envelope(message=message, array_bytes=self.envelope.array_bytes)


@pytest.fixture(scope="module")
def inbox(tmp_path_factory):
    inbox = Inbox(tmp_path_factory.mktemp("spool") / "reply")
    assert inbox.fault_of(inbox.envelope, inbox.values) is None  # so the edits start from a sound reply
    return inbox


def edited(content, changes):
    for place, gone, new in changes:
        at = place % (len(content) + 1)
        content = content[:at] + new + content[at + gone :]
    return content


@many
@given(edits, edits)
def test_edited_bytes(inbox, in_envelope, in_values):
    values = edited(inbox.values, in_values)
    fault = inbox.fault_of(inbox.with_message(edited(inbox.envelope.message, in_envelope)), values)
    assert fault == "malformed" or len(values) == len(inbox.values)


@many
@given(st.lists(st.tuples(st.integers(0, 9999), st.integers(0, 255)), min_size=1, max_size=4))
def test_overwritten_bytes(inbox, changes):
    """These keep protobuf's lengths, and so reach deeper."""
    message = edited(inbox.envelope.message, [(at, 1, bytes([value])) for at, value in changes])
    inbox.fault_of(inbox.with_message(message), inbox.values)


@many
@given(st.lists(sizes, max_size=12), st.one_of(st.just(0), sizes), st.booleans())
def test_stated_sizes(inbox, array_bytes, record_bytes, adds_up):
    if adds_up:
        array_bytes = [*array_bytes, max(0, len(inbox.values) - sum(array_bytes) - record_bytes)]
    envelope = Envelope(message=inbox.envelope.message, array_bytes=array_bytes, record_bytes=record_bytes)
    assert inbox.fault_of(envelope, inbox.values) is not None or envelope == inbox.envelope


@many
@given(st.integers(0, 7), st.lists(header_words, max_size=14), edits, st.booleans())
def test_array_headers(inbox, which, words, changes, from_scratch):
    message = MessageProto.FromString(inbox.envelope.message)
    arrays = [item.value for record in message.content.items for item in record.array_record.items]
    text = "".join(words).encode() if from_scratch else edited(arrays[which].data[10:], changes)
    arrays[which].data = b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text
    inbox.fault_of(inbox.with_message(message.SerializeToString()), inbox.values)


@many
@given(st.data())
def test_any_field_cleared_or_set(inbox, data):
    message = MessageProto.FromString(inbox.envelope.message)
    for _ in range(data.draw(st.integers(1, 3))):
        holder, field = data.draw(st.sampled_from(list(fields_of(message))))
        if field.is_repeated or data.draw(st.booleans()):
            holder.ClearField(field.name)
        elif field.message_type:
            getattr(holder, field.name).SetInParent()
        else:
            by_type = {str: st.text(max_size=9), bytes: st.binary(max_size=9), int: st.integers(0, 2**31 - 1)}
            values = by_type.get(kind := type(getattr(holder, field.name)), st.from_type(kind))
            setattr(holder, field.name, data.draw(values))
    inbox.fault_of(inbox.with_message(message.SerializeToString()), inbox.values)


def fields_of(message):
    yield from ((message, field) for field in message.DESCRIPTOR.fields)
    for field, value in message.ListFields():
        if field.message_type:
            for each in value if field.is_repeated else [value]:
                yield from fields_of(each)
