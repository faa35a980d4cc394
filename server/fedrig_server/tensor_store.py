"""Keeps tensors in memory up to a budget, and the rest on disk."""

import threading
import uuid
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import Generic, TypeVar

from torch import Tensor

from fedrig_core.durable import flush
from fedrig_server.checkpoint import read_tensors, to_bytes

MEMORY_BYTES = 256_000_000
_TENSOR_OVERHEAD_BYTES = 500  # it matters where a million devices each keep a tiny vector


Key = TypeVar("Key", bound=Hashable)


class TensorStore(Generic[Key]):
    """Holds dicts of tensors by key, which must not be changed afterwards. Threads may share it."""

    def __init__(self, folder: Path, memory_bytes: int) -> None:
        self._folder = folder
        self._free_bytes = memory_bytes
        self._in_memory: dict[Key, tuple[Mapping[str, Tensor], int]] = {}
        self._on_disk: dict[Key, Path] = {}
        self._pinned: set[Path] = set()  # a checkpoint names these, so they outlast their keys
        self._lock = threading.Lock()

    def __contains__(self, key: Key) -> bool:
        return key in self._in_memory or key in self._on_disk

    def __iter__(self) -> Iterator[Key]:
        return iter([*self._in_memory, *self._on_disk])

    def put(self, key: Key, tensors: Mapping[str, Tensor]) -> None:
        """`key` is new. A view counts for its own size only, though it keeps its whole base alive."""
        size_bytes = sum([value.nbytes + _TENSOR_OVERHEAD_BYTES for value in tensors.values()])
        with self._lock:
            if size_bytes <= self._free_bytes:
                self._free_bytes -= size_bytes
                self._in_memory[key] = tensors, size_bytes
                return
            path = self._on_disk[key] = self._folder / f"{uuid.uuid4().hex}.safetensors"
        self._folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(to_bytes(tensors))

    def get(self, key: Key) -> Mapping[str, Tensor]:
        if key in self._in_memory:
            return self._in_memory[key][0]
        return read_tensors(self._on_disk[key])[0]

    def remove(self, key: Key) -> None:
        with self._lock:
            if key in self._in_memory:
                self._free_bytes += self._in_memory.pop(key)[1]
            elif (path := self._on_disk.pop(key)) not in self._pinned:
                path.unlink()

    def pin(self, key: Key) -> str | None:
        """The name of the key's file, which only `tidy` will now delete. None if it has none."""
        if (path := self._on_disk.get(key)) and path not in self._pinned:
            flush(path)
            self._pinned.add(path)
        return path.name if path else None

    def adopt(self, key: Key, file_name: str) -> None:
        self._on_disk[key] = self._folder / file_name
        self._pinned.add(self._on_disk[key])

    def tidy(self) -> None:
        """Delete the files that no key has."""
        in_use = set(self._on_disk.values())
        self._pinned &= in_use
        for path in set(self._folder.glob("*")) - in_use:
            path.unlink()
