"""Notices that a user's hooks have changed a variable, and runs them as if none had."""

import copy
import zlib
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from fedrig_core.user_code import hook_draws
from fedrig_core.user_code.hook_variables import HookVariables, Variable
from fedrig_core.user_code.source import Source


class HookMemory:
    """Watches the variables of a user's object. It copies their first values, so make it before any call."""

    def __init__(self, owner: object, source: Source, unwatched: Set[str]) -> None:
        """`source` defines or imports `owner`'s class. fedrig itself sets the attributes `unwatched`."""
        self.variables = HookVariables(owner, source.packages, unwatched)
        settings = [value for value in vars(owner).values() if isinstance(value, BaseModel)]
        self._shared = {id(each): each for each in (owner, *settings)}
        values = self.variables.read()
        self.cannot_be_copied = {each for each, value in values.items() if not self._can_copy(value)}
        self._first_values = self._copies(values)
        # The seed that the user gave a generator still has to count when the generator is replaced.
        self._generators = {
            each: zlib.crc32(hook_draws.state_of(value).encode())
            for each, value in sorted(values.items())
            if hook_draws.is_generator(value)
        }

    @contextmanager
    def watching(self, ignored: Set[Variable], with_draws: bool = False) -> Iterator[list[Variable]]:
        """Gives a list that, after the block, holds the variables that the block has changed."""
        changed: list[Variable] = []
        ignored = ignored if with_draws else {*ignored, *self._generators}
        before = self._fingerprints(ignored)
        yield changed
        after = self._fingerprints(ignored)
        changed += sorted(each for each in before | after if before.get(each) != after.get(each))

    @contextmanager
    def as_at_first(self) -> Iterator[None]:
        """Gives each variable a copy of its first value, until the block ends."""
        values = self.variables.read()
        self.variables.write(self._copies(self._first_values))
        try:
            yield
        finally:
            self.variables.write(values)

    @contextmanager
    def generators_seeded(self, seed_of: Callable[[str], int]) -> Iterator[None]:
        """Replaces the user's random generators, whose draws would go by the order of the calls."""
        with ExitStack() as undo:
            for variable, first_state in self._generators.items():
                undo.callback(variable.set, generator := variable.get())
                variable.set(hook_draws.seeded_like(generator, seed_of(f"{variable.label} {first_state}")))
            yield

    def generator_states(self) -> dict[str, str]:
        return {each.label: hook_draws.state_of(each.get()) for each in self._generators}

    def restore_generators(self, states: Mapping[str, str]) -> None:
        for variable in self._generators:
            if variable.label in states:
                hook_draws.set_state(variable.get(), states[variable.label])

    def fingerprint(self, value: object, parents: tuple[int, ...] = ()) -> object:
        """Returns something small that is equal for values with equal contents."""
        if isinstance(value, Tensor):
            flat = value.detach().to_dense().cpu().reshape(-1).clone(memory_format=torch.contiguous_format)
            value = flat.view(torch.uint8).numpy()
        if isinstance(value, np.ndarray):
            return hash(value.tobytes())
        if hook_draws.is_generator(value):
            return hook_draws.state_of(value)
        if (parts := self.variables.parts_of(value)) is None or id(value) in parents:
            return repr(value)
        return [self.fingerprint(part, (*parents, id(value))) for part in parts]

    def _fingerprints(self, ignored: Set[Variable]) -> dict[Variable, object]:
        values = self.variables.read()
        return {each: self.fingerprint(values[each]) for each in values.keys() - ignored}

    def _copies(self, values: Mapping[Variable, object]) -> dict[Variable, object]:
        memo = dict(self._shared)  # one for all, so that variables that share an object go on sharing it
        return {
            each: value if each in self.cannot_be_copied else copy.deepcopy(value, memo)
            for each, value in values.items()
        }

    def _can_copy(self, value: object) -> bool:
        try:
            copy.deepcopy(value, dict(self._shared))
        except Exception:  # such as a module or an open file, and each kind has an error of its own
            return False
        return True
