"""The places where a user's hooks could remember something between calls: `self`, its class and its file.

What lies there is shared by all devices in the simulator, and by only some of them on workers.
"""

import dis
import random
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

DEVICE_HOOKS = ("local_problem", "reply", "state_as_sent")


class HookMemory:
    def __init__(self, algorithm: object) -> None:
        self._algorithm = algorithm
        self._module_name = type(algorithm).__module__
        # Other global variables do no harm: the server alone uses them, as for a log of its own.
        self._devices_globals = self._globals_that_devices_use()

    def snapshot(self, ignored: Collection[str]) -> dict[str, object]:
        """Returns a value for each variable, which equals a later one unless the variable has changed."""
        watched = {f"self.{name}": value for name, value in self._attributes().items() if name not in ignored}
        watched |= {name: value for name, value in self._globals().items() if name in self._devices_globals}
        return {name: self._contents(value, ()) for name, value in watched.items()}

    @contextmanager
    def generators_seeded(self, seed_of: Callable[[str], int]) -> Iterator[None]:
        """Replaces the user's random generators, whose draws would go by the order of the calls."""
        places = (vars(self._algorithm), self._attributes()), (self._globals(), self._globals())
        with ExitStack() as undo:
            for namespace, values in places:
                kinds = {name: kind for name, value in values.items() if (kind := _seeder_like(value))}
                undo.enter_context(replaced(namespace, {name: kinds[name](seed_of(name)) for name in kinds}))
            yield

    def _attributes(self) -> dict[str, Any]:
        attributes: dict[str, Any] = {}
        for kind in reversed(type(self._algorithm).__mro__):
            if not kind.__module__.startswith("fedrig_core."):
                attributes |= {name: value for name, value in vars(kind).items() if not name.startswith("__")}
        return attributes | vars(self._algorithm)

    def _globals(self) -> dict[str, Any]:
        return vars(sys.modules[self._module_name])

    def _globals_that_devices_use(self) -> set[str]:
        """Follows the devices' hooks through the methods and functions of the user's file that they name."""
        namespaces = [self._globals(), *map(vars, type(self._algorithm).__mro__)]
        followed, waiting, used = set(), list(DEVICE_HOOKS), set()
        while waiting:
            followed.add(name := waiting.pop())
            for value in (namespace.get(name) for namespace in namespaces):
                if isinstance(value, FunctionType) and value.__module__ == self._module_name:
                    for code in _with_nested(value.__code__):
                        waiting += set(code.co_names) - followed
                        used |= {each.argval for each in dis.Bytecode(code) if "GLOBAL" in each.opname}
        return used

    def _contents(self, value: object, parents: tuple[int, ...]) -> object:
        if id(value) in parents or isinstance(value, BaseModel):  # the experiment and its parts are frozen
            return id(value)
        if isinstance(value, Tensor):
            value = value.detach().to_dense().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
        if isinstance(value, np.ndarray):
            return hash(value.tobytes())
        parts: Iterable[object]
        if isinstance(value, Mapping):
            parts = [*value, *value.values()]
        elif isinstance(value, list | tuple | set | deque):
            parts = value
        elif isinstance(value, nn.Module):
            parts = value.state_dict().values()
        elif isinstance(value, FunctionType):
            parts = value.__defaults__ or ()
        elif type(value).__module__ == self._module_name and hasattr(value, "__dict__"):
            parts = [] if value is self._algorithm else [vars(value)]
        else:
            return repr(value)
        return [self._contents(part, (*parents, id(value))) for part in parts]


@contextmanager
def replaced(namespace: dict[str, Any], values: Mapping[str, object]) -> Iterator[None]:
    """Gives these names other values until the block ends."""
    before = {name: namespace[name] for name in values if name in namespace}
    namespace.update(values)
    try:
        yield
    finally:
        for name in values:
            namespace.pop(name, None)
        namespace.update(before)


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _seeder_like(value: object) -> Callable[[int], object] | None:
    """Returns what makes a generator of `value`'s kind from a seed, or None if `value` is no generator."""
    match value:
        case torch.Generator():
            return torch.Generator(value.device).manual_seed
        case np.random.Generator():
            return np.random.default_rng
        case np.random.RandomState():
            return lambda seed: np.random.RandomState(seed % 2**32)
        case random.Random():
            return random.Random
    return None
