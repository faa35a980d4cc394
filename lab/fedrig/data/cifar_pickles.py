"""Reads a batch of CIFAR-10's Python version, which is a pickle, without running any code that it names."""

import io
import pickle
from typing import Any

import numpy as np
from numpy.typing import NDArray


class _Recorded:
    """Stands in for a NumPy array or dtype, and only keeps what the pickle says of it."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    _ALLOWED = frozenset(
        (
            "numpy.ndarray",
            "numpy.dtype",
            "numpy.core.multiarray._reconstruct",
            "numpy._core.multiarray._reconstruct",
        )
    )

    def find_class(self, module: str, name: str) -> type[_Recorded]:
        if f"{module}.{name}" not in self._ALLOWED:
            raise pickle.UnpicklingError(f"it would run {module}.{name}, which CIFAR-10's files do not")
        return _Recorded


def read_batch(content: bytes) -> tuple[NDArray[np.uint8], list[Any]]:
    """Returns a batch's rows of pixels and its labels. It raises ValueError with what is wrong."""
    try:
        batch = _Unpickler(io.BytesIO(content), encoding="bytes").load()
        _version, shape, dtype, is_fortran, pixels = batch[b"data"].state
        if dtype.arguments[0] not in ("u1", b"u1"):
            raise ValueError("its pixels are not bytes")
        rows = np.frombuffer(pixels, np.uint8).reshape(shape, order="F" if is_fortran else "C")
        return rows, list(batch[b"labels"])
    except (pickle.UnpicklingError, EOFError) as error:
        raise ValueError(str(error)) from error
    except (LookupError, TypeError, AttributeError, OverflowError, MemoryError) as error:
        raise ValueError("it is not a pickle of CIFAR-10's data and labels") from error
