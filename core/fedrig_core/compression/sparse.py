"""Compresses a vector by keeping only the values of the largest magnitude, and their indices.

The code is the values as float32, and then their rising indices in the Elias–Fano form: each index's low
bits, and a bitmap in which the j-th index sets bit j + its high bits. That takes about 2 + log2(1/share)
bits for each, wherever the values lie.
"""

import math

import numpy as np

from fedrig_core.compression.codec import FLOAT, Bytes, Values, pack, packed_bytes, unpack


class Sparse:
    """Encodes vectors of `size` values by keeping the largest `share` of them."""

    def __init__(self, size: int, share: float) -> None:
        self._size = size
        self.kept = kept = math.ceil(share * size * (1 - 1e-12))  # 0.07 * 100 is a little over 7
        self._low_bits = (size // kept).bit_length() - 1
        self._bitmap_bits = kept + ((size - 1) >> self._low_bits)
        self._lows_at = kept * FLOAT.itemsize
        self._bitmap_at = self._lows_at + packed_bytes(kept, self._low_bits)
        self.nbytes = self._bitmap_at + packed_bytes(self._bitmap_bits, 1)

    def encode(self, values: Values, draws: np.random.Generator) -> Bytes:
        magnitudes = np.abs(values)
        magnitudes[np.isnan(magnitudes)] = np.inf  # left out, it would make a spoilt update look sound
        least = np.partition(magnitudes, -self.kept)[-self.kept]
        is_kept = magnitudes > least
        # Ties go to the first, since `argpartition` breaks them differently from one processor to the next.
        is_kept[np.flatnonzero(magnitudes == least)[: self.kept - np.count_nonzero(is_kept)]] = True
        indices = np.flatnonzero(is_kept)
        highs, lows = np.divmod(indices, 2**self._low_bits)
        bitmap = np.zeros(self._bitmap_bits, np.uint8)
        bitmap[highs + np.arange(self.kept)] = 1
        kept = values[indices].astype(FLOAT).view(np.uint8)
        return np.concatenate([kept, pack(lows, self._low_bits), np.packbits(bitmap, bitorder="little")])

    def decode(self, code: Bytes) -> Values:
        marks = np.flatnonzero(np.unpackbits(code[self._bitmap_at :], bitorder="little"))
        if len(marks) != self.kept:
            raise ValueError("there are not as many indices as values")
        lows = unpack(code[self._lows_at : self._bitmap_at], self.kept, self._low_bits)
        indices = ((marks - np.arange(self.kept)) << self._low_bits) + lows
        if (np.diff(indices) <= 0).any():
            raise ValueError("an index is repeated, or out of order")
        if indices[-1] >= self._size:
            raise ValueError("an index is out of range")
        values = np.zeros(self._size, np.float32)
        values[indices] = code[: self._lows_at].view(FLOAT)
        return values
