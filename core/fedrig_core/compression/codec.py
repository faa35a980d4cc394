"""Defines the interface of a codec, and packs whole numbers into any number of bits each."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Values = NDArray[np.float32]
FLOAT = np.dtype("<f4")


class Codec(Protocol):
    """Encodes and decodes vectors of one length. A vector that is not finite stays so when decoded."""

    nbytes: int  # of every code, so that an upload can be planned before there is anything to send

    def encode(self, values: Values, draws: np.random.Generator) -> Bytes: ...

    def decode(self, code: Bytes) -> Values:
        """Decodes `nbytes` bytes. Raises ValueError if no vector has that code."""


def packed_bytes(count: int, bits: int) -> int:
    return -(-count * bits // 8)


def pack(numbers: NDArray[Any], bits: int) -> Bytes:
    """Packs numbers below 2**bits end to end, lowest bit first."""
    holder = _holder(bits)
    whole = numbers.astype(holder).view(np.uint8)
    if bits == 8 * holder.itemsize:
        return whole
    rows = np.unpackbits(whole, bitorder="little").reshape(len(numbers), -1)
    return np.packbits(rows[:, :bits], bitorder="little")


def unpack(code: Bytes, count: int, bits: int) -> NDArray[Any]:
    """Returns the first `count` numbers of a packed code."""
    holder = _holder(bits)
    if bits == 8 * holder.itemsize:
        return code[: count * holder.itemsize].view(holder)
    rows = np.zeros((count, 8 * holder.itemsize), np.uint8)
    rows[:, :bits] = np.unpackbits(code, count=count * bits, bitorder="little").reshape(count, bits)
    return np.packbits(rows, bitorder="little").view(holder)


def _holder(bits: int) -> np.dtype[Any]:
    return np.min_scalar_type(2**bits - 1).newbyteorder("<")
