"""Makes every random draw a function of (seed, purpose, round, device).

So a draw never depends on the fleet, on the order of work, or on which other devices exist.
"""

import hashlib
from collections.abc import Collection
from functools import lru_cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from fedrig_core.errors import ExperimentError

MAX_SHUFFLED_SAMPLES = 250_000_000  # each takes about 24 bytes
_MASK = 2**64 - 1
# SplitMix64's constants (Steele, Lea and Flood, 2014).
_STRIDE, _MIX_1, _MIX_2 = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB
_STANDARD_NORMAL = NormalDist()


@lru_cache(maxsize=64)
def _stream(seed: int, purpose: str, round_number: int) -> int:
    digest = hashlib.blake2b(f"{seed}/{purpose}/{round_number}".encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def draw_bits(seed: int, purpose: str, round_number: int = 0, device: int = 0) -> int:
    """Returns 64 random bits."""
    bits = (_stream(seed, purpose, round_number) + device * _STRIDE) & _MASK
    bits = ((bits ^ (bits >> 30)) * _MIX_1) & _MASK
    bits = ((bits ^ (bits >> 27)) * _MIX_2) & _MASK
    return bits ^ (bits >> 31)


def draw_bits_for(
    seed: int, purpose: str, round_number: int, devices: NDArray[np.int64]
) -> NDArray[np.uint64]:
    """Returns `draw_bits` for many devices at once."""
    return _mixed(devices, np.uint64(_stream(seed, purpose, round_number)))


def draw_runs(
    seed: int, purpose: str, round_number: int, devices: NDArray[np.int64], lengths: NDArray[np.int64]
) -> NDArray[np.uint64]:
    """Returns `lengths` distinct draws for each device, end to end. A longer run starts the same."""
    if lengths.sum() > MAX_SHUFFLED_SAMPLES:
        raise ExperimentError(
            f"the tasks that train together would shuffle {lengths.sum():,} samples over their epochs, "
            f"and the limit is {MAX_SHUFFLED_SAMPLES:,}. Lower training.epochs or training.max_samples."
        )
    places = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
    return _mixed(places, np.repeat(draw_bits_for(seed, purpose, round_number, devices), lengths))


def _mixed(places: NDArray[np.int64], stream: np.uint64 | NDArray[np.uint64]) -> NDArray[np.uint64]:
    bits = places.astype(np.uint64)
    bits *= np.uint64(_STRIDE)
    bits += stream
    for shift, factor in ((30, _MIX_1), (27, _MIX_2)):
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(31)
    return bits


def lowest_draws(
    seed: int, purpose: str, round_number: int, devices: NDArray[np.int64], count: int
) -> list[int]:
    """Chooses up to `count` devices uniformly, in order. One more candidate changes at most one choice."""
    if count < len(devices):
        devices = devices[np.argpartition(draw_bits_for(seed, purpose, round_number, devices), count)[:count]]
    return sorted(devices.tolist())


def draw_uniform(seed: int, purpose: str, round_number: int = 0, device: int = 0) -> float:
    """Returns a number strictly between 0 and 1."""
    return ((draw_bits(seed, purpose, round_number, device) >> 12) + 0.5) / 2**52


def draw_uniform_for(seed: int, purpose: str, round_number: int, devices: Collection[int]) -> list[float]:
    """Returns `draw_uniform` for many devices at once."""
    if len(devices) < 16:  # for which NumPy's calls cost more than they save
        return [draw_uniform(seed, purpose, round_number, int(device)) for device in devices]
    draws = draw_bits_for(seed, purpose, round_number, np.fromiter(devices, np.int64)).tolist()
    return [((bits >> 12) + 0.5) / 2**52 for bits in draws]


_share_below = lru_cache(1024)(_STANDARD_NORMAL.cdf)  # a run has few distributions, and draws from them often


def positive_normal(mean: float, sd: float, quantile: float) -> float:
    """Returns the value at `quantile` of a normal distribution that is truncated to positive values."""
    if sd == 0:
        return mean
    negative_share = _share_below(-mean / sd)
    value = mean + sd * _STANDARD_NORMAL.inv_cdf(negative_share + quantile * (1 - negative_share))
    return max(value, mean * 1e-9)  # rounding can reach zero at the very edge


def generator(seed: int, purpose: str, round_number: int = 0, device: int = 0) -> np.random.Generator:
    """Returns a NumPy generator, for drawing many numbers, such as a partition."""
    return np.random.Generator(np.random.PCG64(draw_bits(seed, purpose, round_number, device)))
