"""Records the calls to a user's selector, so that a resumed run can bring it to the same state.

`select` may change the selector, and only unpickling could restore any object that a user writes. So the
calls are made again. The file has one line of JSON for each round, which lists that round's calls.
"""

import base64
import json
import os
import zlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from fedrig_core.data.partition import Indices
from fedrig_core.durable import flush
from fedrig_core.errors import InputError
from fedrig_server.checkpoint import read_checkpoint
from fedrig_server.resuming import WORK_NAME

FILE_NAME = "selection.jsonl"


@dataclass(frozen=True, slots=True)
class Call:
    """Holds what one call to `select` was given, and what it answered."""

    candidates: Indices
    count: int
    time_s: float
    model_version: int
    answer: list[int]


class CallRecord:
    """Keeps the calls in the run's work folder. It drops those that came after the run's checkpoint."""

    def __init__(self, work_dir: Path, devices: int) -> None:
        self._path = work_dir / FILE_NAME
        self._unwritten: list[object] = []
        # Candidates are stored as changes since the call before, which are few and compress well.
        self._were_candidates = np.zeros(devices, dtype=bool)
        # A trial of a deadline works in a scratch folder, which lies in no run.
        checkpoint = read_checkpoint(work_dir.parent) if work_dir.name == WORK_NAME else None
        rounds = checkpoint.progress.round if checkpoint else 0
        with self._path.open("a+b") as file:
            file.seek(0)
            self._past = deque(line for line in islice(file, rounds) if line.endswith(b"\n"))
        if len(self._past) < rounds:
            raise self._damaged(f"it has {len(self._past)} of the checkpoint's {rounds} rounds")
        os.truncate(self._path, sum(map(len, self._past)))

    def add(self, call: Call) -> None:
        are_candidates = np.zeros_like(self._were_candidates)
        are_candidates[call.candidates] = True
        changes = zlib.compress(np.packbits(are_candidates ^ self._were_candidates).tobytes())
        self._were_candidates = are_candidates
        packed = base64.b64encode(changes).decode()
        self._unwritten.append([packed, int(call.count), call.time_s, call.model_version, call.answer])

    def end_round(self) -> Iterator[Call]:
        """Writes a new round's calls. For a round before the checkpoint, it returns the calls to repeat."""
        if self._past:
            return self._read(self._past.popleft())
        with self._path.open("a", encoding="ascii") as file:
            file.write(json.dumps(self._unwritten) + "\n")
        self._unwritten = []
        return iter(())

    def flush(self) -> None:
        flush(self._path)
        flush(self._path.parent)

    def _read(self, line: bytes) -> Iterator[Call]:
        try:
            for packed, *rest in json.loads(line):
                changes = np.frombuffer(zlib.decompress(base64.b64decode(packed)), dtype=np.uint8)
                self._were_candidates ^= np.unpackbits(changes, count=len(self._were_candidates)).view(bool)
                yield Call(np.flatnonzero(self._were_candidates), *rest)
        except (ValueError, TypeError, zlib.error) as error:
            raise self._damaged(str(error)) from error

    def _damaged(self, fault: str) -> InputError:
        return InputError(f"{self._path} is damaged ({fault}). The run has to be repeated.")
