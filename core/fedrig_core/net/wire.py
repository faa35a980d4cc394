"""A Flower message as a small envelope and its arrays' raw values.

Only the values cross the device's link, so a transfer has exactly the size that its plan assumed.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from flwr.app import Array, ArrayRecord, Message, RecordDict
from google.protobuf.message import DecodeError

from fedrig_core.net import flower_internals
from fedrig_core.net.rig_pb2 import Envelope

NUMPY_ENCODING = "numpy.ndarray"


class MalformedMessageError(ValueError):
    pass


def pack(message: Message) -> tuple[Envelope, list[memoryview]]:
    values: list[memoryview] = []

    def without_values(array: Array) -> bytes:
        # What precedes the values is NumPy's header. Other encodings travel whole.
        is_numpy = array.stype == NUMPY_ENCODING
        header_bytes = (
            len(array.data) - math.prod(array.shape) * np.dtype(array.dtype).itemsize if is_numpy else 0
        )
        values.append(memoryview(array.data)[header_bytes:])
        return array.data[:header_bytes]

    hollow = _with_array_data(message, without_values)
    return Envelope(message=flower_internals.to_bytes(hollow), array_bytes=map(len, values)), values


def unpack(envelope: Envelope, read: Callable[[int], Iterable[bytes]]) -> Message:
    """`read(n)` gives the next `n` bytes of the values, in pieces."""
    sizes: Iterator[int] = iter(envelope.array_bytes)

    def with_values(array: Array) -> bytes:
        size = next(sizes)
        data = b"".join([array.data, *read(size)])
        if len(data) != len(array.data) + size:
            raise ValueError("an array is cut short")
        return data

    try:
        return _with_array_data(flower_internals.from_bytes(envelope.message), with_values)
    except (DecodeError, StopIteration, ValueError, TypeError, KeyError, NotImplementedError) as error:
        raise MalformedMessageError(str(error) or "the envelope does not match its arrays") from error


def slices(values: Sequence[memoryview], offset: int, chunk_bytes: int) -> Iterator[memoryview]:
    """The values from `offset` on, in pieces of at most `chunk_bytes`."""
    for array in values:
        for first in range(offset, len(array), chunk_bytes):
            yield array[first : first + chunk_bytes]
        offset = max(0, offset - len(array))


def _with_array_data(message: Message, data_of: Callable[[Array], bytes]) -> Message:
    if message.has_error():
        return message
    content = RecordDict()
    for name, record in message.content.items():
        content[name] = record
        if isinstance(record, ArrayRecord):
            content[name] = ArrayRecord(
                {
                    key: Array(each.dtype, tuple(each.shape), each.stype, data_of(each))
                    for key, each in record.items()
                }
            )
    return Message(content=content, metadata=message.metadata)  # type: ignore[call-overload, no-any-return]
