"""Saves and restores what a module holds besides the weights that devices send.

One module trains many devices in turn, and which ones depends on the fleet. Whatever a task left in it, such
as a counter or a hidden state, would reach the next device.
"""

import argparse
import io
import operator
import random
import sys
import types
from collections import ChainMap, UserDict, UserList, deque
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

BOOKKEEPING_PREFIX = "_fedrig_"  # of the attributes that fedrig itself gives a module
_LIBRARIES = {*sys.stdlib_module_names, "torch", "numpy"}
_HOLDERS = nn.Module, types.SimpleNamespace, argparse.Namespace, UserDict, UserList, ChainMap
_SCALARS = {bool, int, float, str, bytes, type(None)}
_TENSOR_TABLES = "_parameters", "_buffers", "_modules"


class _Saved(NamedTuple):
    changes: Callable[[], list[str]]  # the names of what differs now
    restore: Callable[[], object]


class SavedModelState:
    """Saves attributes, containers, tensors and generators as they are, but not the values of `skipped`."""

    def __init__(self, module: nn.Module, skipped: Collection[Tensor] = ()) -> None:
        self._seen = {id(tensor) for tensor in skipped}
        self.iterators: list[str] = []  # by name. They cannot be put back.
        self._saved = [*self._save("", module), _save_what_trains(module)]

    def changed(self) -> list[str]:
        return [name for each in self._saved for name in each.changes()]

    @torch.no_grad()
    def restore(self) -> None:
        for each in self._saved:
            if each.changes():
                each.restore()

    def _save(self, name: str, value: Any) -> Iterator[_Saved]:
        if type(value) in _SCALARS or id(value) in self._seen:
            return
        self._seen.add(id(value))
        if isinstance(value, dict):
            yield from self._save_dict(name, value)
        elif isinstance(value, list | deque | set | tuple):
            if not isinstance(value, tuple):
                yield _save_items(name, value)
            for item in value:
                yield from self._save(name, item)
        elif saved := _save_values(name, value):
            yield saved
        elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            self.iterators.append(name)
        elif _has_attributes_of_its_own(value):
            yield from self._save_dict(name, vars(value))

    def _save_dict(self, name: str, table: dict[Any, Any]) -> Iterator[_Saved]:
        def current() -> dict[Any, Any]:
            return {key: item for key, item in table.items() if not str(key).startswith(BOOKKEEPING_PREFIX)}

        def name_of(key: object) -> str:
            return name if key in _TENSOR_TABLES else f"{name}.{key}".lstrip(".")

        def changed_keys() -> list[Any]:
            if _are_same(table, keys) and _are_same(table.values(), items):
                return []
            now = current()
            return [key for key in before | now if now.get(key, table) is not before.get(key, table)]

        def restore() -> None:
            for key in changed_keys():
                if key in before:
                    table[key] = before[key]
                else:
                    del table[key]

        before, keys, items = current(), list(table), list(table.values())
        yield _Saved(lambda: [name_of(key) for key in changed_keys()], restore)
        for key, item in before.items():
            yield from self._save(name_of(key), item)


def _save_items(name: str, items: list[Any] | deque[Any] | set[Any]) -> _Saved:
    before = list(items)

    def restore() -> None:
        items.clear()
        (items.update if isinstance(items, set) else items.extend)(before)

    return _Saved(lambda: [] if _are_same(items, before) else [name], restore)


def _are_same(items: Collection[Any], before: list[Any]) -> bool:
    return len(items) == len(before) and all(map(operator.is_, items, before))


def _save_what_trains(module: nn.Module) -> _Saved:
    before = [(name, value, value.requires_grad) for name, value in module.named_parameters()]
    return _Saved(
        lambda: [f"{name}.requires_grad" for name, value, trains in before if value.requires_grad != trains],
        lambda: [value.requires_grad_(trains) for _, value, trains in before],
    )


def _save_values(name: str, value: object) -> _Saved | None:
    """Saves a tensor, an array or a generator, which change in place. Returns None for other values."""

    def saved(before: Any, is_same: Callable[[Any], bool], put: Callable[[Any], object]) -> _Saved:
        return _Saved(lambda: [] if is_same(before) else [name], lambda: put(before))

    match value:
        case Tensor() as tensor if tensor.layout == torch.strided and not tensor.is_quantized:
            return saved(tensor.detach().clone(), tensor.equal, lambda old: _put_values(tensor, old))
        case np.ndarray() as array if array.flags.writeable:
            return saved(
                array.copy(), lambda old: np.array_equal(old, array), lambda old: np.copyto(array, old)
            )
        case torch.Generator() as draws:
            return saved(draws.get_state(), lambda old: old.equal(draws.get_state()), draws.set_state)
        case np.random.Generator(bit_generator=bits) | np.random.RandomState(_bit_generator=bits):
            return saved(
                bits.state, lambda old: str(old) == str(bits.state), lambda old: setattr(bits, "state", old)
            )
        case random.Random() as python_draws if not isinstance(value, random.SystemRandom):
            return saved(
                python_draws.getstate(), lambda old: old == python_draws.getstate(), python_draws.setstate
            )
    return None


def _put_values(tensor: Tensor, values: Tensor) -> None:
    if (tensor.shape, tensor.dtype) != (values.shape, values.dtype) or 0 in tensor.stride():
        tensor.data = values.clone()
    else:
        tensor.data.copy_(values)  # in place, as another tensor may be a view of it


def _has_attributes_of_its_own(value: object) -> bool:
    """Returns False for a library's object, such as a logger, which leads to the whole process's state."""
    is_librarys = type(value).__module__.partition(".")[0] in _LIBRARIES or isinstance(value, type)
    return isinstance(value, _HOLDERS) or (not is_librarys and hasattr(value, "__dict__"))
