"""Takes a run's folder back to its checkpoint, and saves new ones as the rounds go."""

import os
import shutil
import time
from collections.abc import Sequence
from functools import reduce
from operator import or_
from pathlib import Path

from fedrig_core.durable import flush
from fedrig_core.errors import InputError
from fedrig_core.record import log, summary
from fedrig_server.checkpoint import Checkpoint, Progress, Resumable, read_checkpoint, write_checkpoint
from fedrig_server.run_lock import RunLock

WORK_NAME = "work"
SET_ASIDE_NAME = "events.set-aside.jsonl"
TRACEBACK_NAME = "traceback.txt"
_RESULTS = (summary.FILE_NAME, summary.MODEL_NAME, summary.REPORT_NAME, TRACEBACK_NAME)
_SAVING_SHARE = 0.02  # of a simulation's time


def lock(folder: Path) -> RunLock:
    """Held for as long as a process writes the run, and no longer, however that process ends."""
    return RunLock(folder / WORK_NAME)


def rewind(folder: Path) -> Checkpoint | None:
    """Leave only what the checkpoint vouches for. It may be killed at any point, and done again."""
    checkpoint, path = read_checkpoint(folder), folder / log.FILE_NAME
    kept_bytes = checkpoint.progress.log_bytes if checkpoint else 0
    if (size := path.stat().st_size if path.exists() else 0) < kept_bytes:
        raise InputError(f"{path} is shorter than it was at the checkpoint, so the run cannot be resumed.")
    if size > kept_bytes:
        with path.open("rb") as events, (folder / SET_ASIDE_NAME).open("ab") as aside:
            events.seek(kept_bytes)
            aside.write(events.read().removesuffix(b"\n") + b"\n")
        os.truncate(path, kept_bytes)
    for name in _RESULTS:
        (folder / name).unlink(missing_ok=True)
    if checkpoint is None:  # so no state counts yet
        for leftover in filter(Path.is_dir, (folder / WORK_NAME).iterdir()):
            shutil.rmtree(leftover)
    return checkpoint


class Checkpoints:
    """Saves a checkpoint after every round, as workers forget the state before the one that a task names."""

    def __init__(
        self, folder: Path, event_log: log.EventLog, resumed: Checkpoint | None, is_on: bool
    ) -> None:
        self.start = resumed.progress if resumed else Progress()
        self.saved_round = self.start.round
        self._resumed = resumed
        self._folder = folder
        self._log = event_log
        self.is_on = is_on
        self._parts: Sequence[Resumable] = ()
        self._sparingly, self._due_s = False, 0.0

    def attach(self, parts: Sequence[Resumable], sparingly: bool) -> None:
        """Restores the parts, and saves them from now on. A run that repeats exactly may save `sparingly`."""
        if self._resumed is not None:
            for part in parts:
                part.restore(self._resumed.state)
                part.tidy()
        self._resumed, self._parts, self._sparingly = None, parts if self.is_on else (), sparingly

    def save(self, progress: Progress, at_once: bool = False) -> None:
        began_s = time.monotonic()
        is_due = at_once or not self._sparingly or began_s >= self._due_s
        if not self._parts or progress.round == self.saved_round or not is_due:
            return
        self._log.flush()
        state = reduce(or_, (part.save() for part in self._parts))
        for states in (self._folder / WORK_NAME).glob("state*"):  # the names of the files that it relies on
            flush(states)
        write_checkpoint(self._folder, Checkpoint(progress, state))
        self.saved_round = progress.round
        for part in self._parts:
            part.tidy()
        self._due_s = began_s + (time.monotonic() - began_s) / _SAVING_SHARE
