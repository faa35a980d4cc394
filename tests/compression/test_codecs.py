import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from fedrig_core.compression import quantised
from fedrig_core.compression.codec import pack, unpack
from fedrig_core.compression.quantised import BLOCK, Quantised
from fedrig_core.compression.sparse import Sparse

floats = st.floats(width=32, allow_nan=False, allow_infinity=False)
vectors = arrays(np.float32, st.integers(1, 3 * BLOCK), elements=floats)
bit_counts, shares = st.integers(1, 16), st.floats(1e-9, 1)
makers = st.one_of(
    bit_counts.map(lambda bits: lambda size: Quantised(size, bits)),
    shares.map(lambda share: lambda size: Sparse(size, share)),
)


def through(codec, values):
    code = codec.encode(values, np.random.default_rng(0))
    assert (code.dtype, code.shape) == (np.uint8, (codec.nbytes,))
    return codec.decode(code)


def normal(size):
    return np.random.default_rng(1).standard_normal(size, np.float32)


@given(st.integers(0, 32), st.data())
def test_numbers_take_their_bits_and_no_more(bits, data):
    numbers = data.draw(st.lists(st.integers(0, 2**bits - 1), min_size=1))
    code = pack(np.array(numbers), bits)
    whole = sum(number << (place * bits) for place, number in enumerate(numbers))
    assert code.tobytes() == whole.to_bytes(math.ceil(len(numbers) * bits / 8), "little")
    assert unpack(code, len(numbers), bits).tolist() == numbers


@given(vectors, bit_counts)
def test_a_value_goes_to_a_level_beside_it(values, bits):
    decoded = through(Quantised(len(values), bits), values).astype(np.float64)
    for first in range(0, len(values), BLOCK):
        block, found = values[first : first + BLOCK].astype(np.float64), decoded[first : first + BLOCK]
        rounding = np.abs(block).max() * 2e-7 + 2e-45
        assert np.abs(found - block).max() <= np.ptp(block) / (2**bits - 1) + rounding
        assert len(set(found)) <= 2**bits


@pytest.mark.parametrize("bits", [1, 3, 8])
def test_rounding_is_right_on_average(bits):
    values, repeats = normal(BLOCK), 4000
    decoded = through(Quantised(BLOCK * repeats, bits), np.tile(values, repeats)).reshape(repeats, -1)
    widest_error = np.ptp(values) / (2**bits - 1) / 2 / math.sqrt(repeats)
    assert np.abs(decoded.mean(0, np.float64) - values).max() < 4.5 * widest_error


def test_the_code_does_not_depend_on_how_the_work_is_cut(monkeypatch):
    values, codec = normal(5 * BLOCK + 3), Quantised(5 * BLOCK + 3, 5)
    whole = through(codec, values)
    monkeypatch.setattr(quantised, "_PIECE", 2 * BLOCK)
    assert np.array_equal(through(codec, values), whole)


@given(vectors, shares)
def test_the_largest_values_are_kept_exactly_and_ties_go_to_the_first(values, share):
    codec, expected = Sparse(len(values), share), np.zeros_like(values)
    largest = np.argsort(-np.abs(values), kind="stable")[: codec.kept]
    expected[largest] = values[largest]
    assert np.array_equal(through(codec, values), expected)


@pytest.mark.parametrize("share", [0.001, 0.07, 0.1, 0.5])
def test_an_index_takes_about_two_bits_more_than_its_gap(share):
    codec = Sparse(10**6, share)
    assert codec.kept == round(share * 10**6)
    assert 8 * codec.nbytes / codec.kept - 32 <= 2.01 + math.log2(1 / share)


@given(vectors, makers, st.sampled_from([np.nan, np.inf, -np.inf]), st.integers(0))
def test_a_value_that_is_not_finite_is_never_laundered(values, make, bad, place):
    values[place % len(values)] = bad
    assert not np.isfinite(through(make(len(values)), values)).all()


@given(st.integers(1, 600), makers, st.lists(st.tuples(st.integers(0), st.integers(1, 255)), max_size=4))
def test_a_damaged_code_is_refused_or_gives_a_vector(size, make, changes):
    codec = make(size)
    code = codec.encode(normal(size), np.random.default_rng(0))
    for place, flipped in changes:
        code[place % len(code)] ^= flipped
    try:
        assert codec.decode(code).shape == (size,)
    except ValueError:
        assert changes


@pytest.mark.parametrize(
    ("lows", "bitmap", "words"),
    [
        ([1, 1], 0b0011, "repeated"),
        ([2, 1], 0b0011, "out of order"),
        ([0, 2], 0b1001, "out of range"),
        ([0, 0], 0b1000_0001, "out of range"),
        ([0, 1], 0b0001, "as many"),
        ([0, 1], 0b0111, "as many"),
    ],
)
def test_wrong_indices_are_refused(lows, bitmap, words):
    def code(lows, bitmap):
        return np.concatenate(
            [np.float32([5, 6]).view(np.uint8), pack(np.array(lows), 2), np.uint8([bitmap])]
        )

    codec = Sparse(10, 0.2)
    assert codec.decode(code([3, 1], 0b1001)).tolist() == [0, 0, 0, 5, 0, 0, 0, 0, 0, 6]
    with pytest.raises(ValueError, match=words):
        codec.decode(code(lows, bitmap))
