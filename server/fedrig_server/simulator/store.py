"""Keeping tensors in memory up to a budget, and the rest on disk."""

import itertools
import threading
from collections.abc import Hashable, Mapping
from pathlib import Path

import safetensors.torch
from torch import Tensor

from fedrig_core.errors import FedrigError

MEMORY_BYTES = 256_000_000
_TENSOR_OVERHEAD_BYTES = 500  # it matters where a million devices each keep a tiny vector


class TensorStore:
    """Threads may use it at once, for different keys. What is put in it must not be changed afterwards."""

    def __init__(self, folder: Path, memory_bytes: int) -> None:
        self._folder = folder
        self._free_bytes = memory_bytes
        self._in_memory: dict[Hashable, tuple[Mapping[str, Tensor], int]] = {}
        self._on_disk: dict[Hashable, Path] = {}
        self._file_numbers = itertools.count()
        self._lock = threading.Lock()

    def put(self, key: Hashable, tensors: Mapping[str, Tensor]) -> None:
        """`key` is new. A view counts for its own size only, though it keeps its whole base alive."""
        size_bytes = sum([value.nbytes + _TENSOR_OVERHEAD_BYTES for value in tensors.values()])
        with self._lock:
            if size_bytes <= self._free_bytes:
                self._free_bytes -= size_bytes
                self._in_memory[key] = tensors, size_bytes
                return
            path = self._on_disk[key] = self._folder / f"{next(self._file_numbers)}.safetensors"
        # The format refuses tensors that share memory.
        content = safetensors.torch.save(
            {name: value.contiguous().clone() for name, value in tensors.items()}
        )
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        except OSError as error:
            raise FedrigError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from error

    def get(self, key: Hashable) -> Mapping[str, Tensor]:
        if key in self._in_memory:
            return self._in_memory[key][0]
        return safetensors.torch.load(self._on_disk[key].read_bytes())

    def remove(self, key: Hashable) -> None:
        with self._lock:
            if key in self._in_memory:
                self._free_bytes += self._in_memory.pop(key)[1]
            else:
                self._on_disk.pop(key).unlink()
