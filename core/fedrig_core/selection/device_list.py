"""Gives a user's selector the online devices in a form that suits plain Python and NumPy alike."""

from collections.abc import Callable
from typing import Any

import numpy as np


def _elementwise(name: str) -> Callable[[Any, Any], Any]:
    """With a number, an operator acts as an array's. With anything else, it acts as a list's."""
    return lambda self, other: getattr(np.array(self) if np.isscalar(other) else list(self), name)(other)


class DeviceList(list[int]):
    """Holds device numbers as a list, which also takes NumPy's indices, comparisons and methods.

    An array would not do: `random.sample` refuses one, and `+` would add device numbers in silence.
    """

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return DeviceList(super().__getitem__(index))
        if isinstance(index, int) or not np.ndim(index):
            return super().__getitem__(index)
        return DeviceList(np.array(self)[np.asarray(index)].tolist() if len(index) else ())

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # NumPy looks for its protocols here
            raise AttributeError(name)
        return getattr(np.array(self, dtype=np.int64), name)

    __eq__, __ne__, __lt__, __le__ = map(_elementwise, ("__eq__", "__ne__", "__lt__", "__le__"))
    __gt__, __ge__, __mod__ = map(_elementwise, ("__gt__", "__ge__", "__mod__"))
