"""Finds the rate trace that a link names."""

from typing import Literal

from fedrig_core.links.rates import RateTrace

Direction = Literal["downlink", "uplink"]


def load_rate_trace(name: str, direction: Direction, seed: int) -> RateTrace:
    raise NotImplementedError
