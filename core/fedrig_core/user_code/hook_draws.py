"""Reads, restores and imitates the random generators that a user's algorithm or part keeps."""

import json
import random
from typing import Any

import numpy as np
import torch

Generator = torch.Generator | np.random.Generator | np.random.RandomState | random.Random


def is_generator(value: object) -> bool:
    return isinstance(value, Generator) and not isinstance(value, random.SystemRandom)


def state_of(generator: Any) -> str:
    """Returns the generator's state as JSON."""
    state: object
    match generator:
        case torch.Generator():
            state = generator.get_state().numpy().tobytes().hex()
        case np.random.Generator():
            state = generator.bit_generator.state
        case np.random.RandomState():
            state = generator.get_state(legacy=False)
        case _:
            state = generator.getstate()
    return json.dumps(state, default=np.ndarray.tolist)


def set_state(generator: Any, text: str) -> None:
    state = json.loads(text)
    match generator:
        case torch.Generator():
            generator.set_state(torch.frombuffer(bytearray.fromhex(state), dtype=torch.uint8))
        case np.random.Generator():
            generator.bit_generator.state = state
        case np.random.RandomState():
            generator.set_state(state)
        case _:
            generator.setstate((state[0], tuple(state[1]), state[2]))


def seeded_like(generator: object, seed: int) -> Generator:
    """Returns a new generator of the same kind."""
    match generator:
        case torch.Generator():
            return torch.Generator(generator.device).manual_seed(seed)
        case np.random.Generator():
            return np.random.default_rng(seed)
        case np.random.RandomState():
            return np.random.RandomState(seed % 2**32)
    return random.Random(seed)
