"""Finds the variables in which a user's hooks could remember something between calls.

They lie on `self`, on the user's classes and functions, and in the user's modules. In the simulator the
server and all devices share them, and on a network only the devices of one worker do.
"""

import dis
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, is_dataclass
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from pydantic import BaseModel
from torch import nn, optim

DEVICE_HOOKS = ("local_problem", "reply", "state_as_sent")
SERVER_HOOKS = ("broadcast", "aggregate", "combine", "weight", "skip_aggregation", "reset_state")
PART_METHODS = ("__init__", "__post_init__", "select", "observe", "factor", "combine", "step")
SHARING_ADVICE = "On a network the server and the devices share no variable, so send that as a vector"
SERVER_MEMBERS = ("server_state", "diagnostics")
_ABSENT = object()


@dataclass(frozen=True, order=True)
class Variable:
    """Points to one place where a user's code can keep a value, such as an attribute or a global."""

    label: str  # as the user would write it, and the same in every process
    name: str
    owner_id: int
    owner: Any = field(compare=False)  # a dict of globals, or an object with that attribute

    def get(self) -> object:
        if isinstance(self.owner, CellType | FunctionType) or _is_slot(self.owner, self.name):
            return getattr(self.owner, self.name, _ABSENT)
        return (self.owner if isinstance(self.owner, dict) else vars(self.owner)).get(self.name, _ABSENT)

    def set(self, value: object) -> None:
        if isinstance(self.owner, dict):
            self.owner[self.name] = value
            if value is _ABSENT:
                del self.owner[self.name]
        elif value is _ABSENT:
            delattr(self.owner, self.name)
        elif isinstance(self.owner, type):
            setattr(self.owner, self.name, value)
        else:
            object.__setattr__(self.owner, self.name, value)  # it may be a frozen dataclass


class HookVariables:
    """Follows an object's methods through the user's modules, whose top-level names are `packages`."""

    def __init__(self, algorithm: object, packages: Collection[str], unwatched: Collection[str]) -> None:
        self._algorithm, self._packages, self._unwatched = algorithm, packages, unwatched
        self._owners: list[tuple[str, object]] = [("self", algorithm)]  # all their attributes count
        slots = (name for name in dir(algorithm) if _is_slot(algorithm, name) and name not in unwatched)
        self._fixed = {Variable(f"self.{name}", name, id(algorithm), algorithm) for name in slots}
        self._names_used: dict[FunctionType, set[str]] = {}
        waiting: list[object] = [type(algorithm), *self.read().values()]
        seen: dict[int, object] = {}
        while waiting:
            if id(value := waiting.pop()) not in seen:
                seen[id(value)] = value
                waiting += self._explore(value)

    def read(self) -> dict[Variable, object]:
        variables = self._fixed | {
            Variable(f"{label}.{name}", name, id(owner), owner)
            for label, owner in self._owners
            for name in vars(owner)
            if name not in self._unwatched and not (name.startswith("_") and name.endswith("_"))
        }
        return {each: value for each in variables if (value := each.get()) is not _ABSENT}

    def write(self, values: Mapping[Variable, object]) -> None:
        """Gives the variables these values, and deletes all others."""
        for variable in {*self.read(), *values}:
            if (value := values.get(variable, _ABSENT)) is not variable.get():
                variable.set(value)

    def functions_using(self, variable: Variable, hooks: Iterable[str]) -> set[FunctionType]:
        """Returns the functions that name `variable`, among these hooks and whatever they call."""
        names, reached = set(hooks), set[FunctionType]()
        while found := {each for each in self._names_used if each.__name__ in names} - reached:
            reached |= found
            names = names.union(*(self._names_used[each] for each in found))
        name = variable.label.rpartition(".")[2]
        return {each for each in reached if name in self._names_used[each]}

    def parts_of(self, value: object) -> Iterable[object] | None:
        """Returns what `value` holds, or None if it is no container that is known here."""
        if value is self._algorithm or isinstance(value, BaseModel):  # the experiment's parts are frozen
            return ()
        if isinstance(value, nn.Module | optim.Optimizer):
            return [value.state_dict()]
        if isinstance(value, Mapping):
            return [*value, *value.values()]
        if isinstance(value, list | tuple | set | deque):
            return value
        is_record = self._is_users(type(value).__module__) or is_dataclass(type(value))
        return vars(value).values() if is_record and hasattr(value, "__dict__") else None

    def _explore(self, value: object) -> Iterable[object]:
        """Notes the variables that `value` owns, and returns what it leads to."""
        match value:
            case type() if self._is_users(value.__module__):
                self._owners.append((value.__name__, value))
                return [*value.__bases__, *vars(value).values()]
            case FunctionType() if self._is_users(value.__globals__.get("__name__")):
                return self._explore_function(value)
            case staticmethod() | classmethod() | MethodType():
                return [value.__func__]
            case property():
                return [value.fget]
        wrapped = [value.__wrapped__] if "__wrapped__" in getattr(value, "__dict__", ()) else []  # type: ignore[attr-defined]
        return [type(value), *wrapped, *(self.parts_of(value) or ())]

    def _explore_function(self, function: FunctionType) -> list[object]:
        codes, namespace = list(_with_nested(function.__code__)), function.__globals__
        names = {name for code in codes for name in (*code.co_names, *code.co_freevars)}
        self._names_used[function] = names
        self._owners.append((function.__name__, function))
        places: list[tuple[str, str, object]] = [
            (f"a default argument of {function.__name__}", name, function)
            for name in ("__defaults__", "__kwdefaults__")
        ]
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        places += [(name, "cell_contents", cell) for name, cell in cells if _is_filled(cell)]
        for name in {each.argval for code in codes for each in dis.Bytecode(code) if "GLOBAL" in each.opname}:
            places.append((name, name, namespace))
            if isinstance(module := namespace.get(name), ModuleType) and self._is_users(module.__name__):
                places += [(each, each, vars(module)) for each in names]
        variables = [Variable(label, name, id(owner), owner) for label, name, owner in places]
        self._fixed.update(variables)
        return [each.get() for each in variables]

    def _is_users(self, module_name: object) -> bool:
        return str(module_name).partition(".")[0] in self._packages


def _is_slot(owner: object, name: str) -> bool:
    return isinstance(getattr(type(owner), name, None), MemberDescriptorType)


def _is_filled(cell: CellType) -> bool:
    return cell != CellType()


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)
