import io

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from hypothesis import given
from hypothesis import strategies as st

from fedrig_core.net import flower_internals, wire


def reader(values):
    stream = io.BytesIO(values)
    return lambda size: [stream.read(size)]


@pytest.fixture
def message():
    flower_internals.become_server()
    arrays = {
        "weight": np.arange(12, dtype=np.float32).reshape(3, 4),
        "columns": np.asfortranarray(np.arange(6.0).reshape(2, 3)),
        "counter": np.array(7),
        "nothing": np.zeros(0, np.float32),
    }
    content = {
        "arrays": ArrayRecord({name: Array(values) for name, values in arrays.items()}),
        "foreign": ArrayRecord({"blob": Array("", (), "custom", b"12345")}),
        "config": ConfigRecord({"name": "<b>é</b>", "flags": [True, False], "raw": b"\0"}),
        "metrics": MetricRecord({"loss": float("inf"), "count": 3}),
    }
    return Message(RecordDict(content), 5, "train")


def test_a_message_survives_and_only_its_values_cross_the_link(message):
    envelope, values = wire.pack(message)
    assert sum(map(len, values)) == 12 * 4 + 6 * 8 + 8 + 5
    copy = wire.unpack(envelope, reader(b"".join(values)))
    assert copy.content == message.content
    assert copy.metadata.dst_node_id == 5


def test_an_error_survives(message):
    envelope, values = wire.pack(Message(Error(2, "no"), reply_to=message))
    assert values == []
    assert wire.unpack(envelope, reader(b"")).error.reason == "no"


def test_values_that_are_cut_short_are_malformed(message):
    envelope, values = wire.pack(message)
    with pytest.raises(wire.MalformedMessageError):
        wire.unpack(envelope, reader(b"".join(values)[:-1]))


@given(st.binary(max_size=60))
def test_noise_is_no_envelope(noise):
    with pytest.raises(wire.MalformedMessageError):
        wire.unpack(wire.Envelope(message=b"\xff" + noise), reader(b""))


@given(st.lists(st.binary(max_size=30), max_size=5), st.integers(0, 160), st.integers(1, 40))
def test_slices_resume_at_any_byte(arrays, offset, chunk_bytes):
    pieces = list(wire.slices([memoryview(each) for each in arrays], offset, chunk_bytes))
    assert b"".join(pieces) == b"".join(arrays)[offset:]
    assert all(0 < len(piece) <= chunk_bytes for piece in pieces)
