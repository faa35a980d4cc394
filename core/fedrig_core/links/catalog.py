"""Finds the rate trace that a link names."""

from functools import lru_cache

from fedrig_core.links.generator import Direction, generate
from fedrig_core.links.rates import RateTrace

__all__ = ["Direction", "load_rate_trace"]


def load_rate_trace(name: str, direction: Direction, seed: int) -> RateTrace:
    return _generated(name, direction, seed)


_generated = lru_cache(maxsize=16)(generate)
