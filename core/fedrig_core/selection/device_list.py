"""Gives a user's selector the online devices in a form that suits plain Python and NumPy alike."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np


def _elementwise(act: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """With a number, an operator acts as an array's. With anything else, it acts as a list's."""
    return lambda self, other: act(np.array(self) if np.isscalar(other) else list(self), other)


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

    __eq__, __ne__, __lt__, __le__ = map(_elementwise, (operator.eq, operator.ne, operator.lt, operator.le))
    __gt__, __ge__, __mod__ = map(_elementwise, (operator.gt, operator.ge, operator.mod))
    # `*` stays a list's, since `online * 2` is how one goes round the devices twice.
    __add__, __sub__, __floordiv__ = map(_elementwise, (operator.add, operator.sub, operator.floordiv))
    __truediv__, __pow__ = map(_elementwise, (operator.truediv, operator.pow))
    __radd__, __rsub__ = map(_elementwise, (lambda own, other: other + own, lambda own, other: other - own))
