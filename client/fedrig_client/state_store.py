"""Each device's `Context.state`, in the run's folder, so that it outlives workers and moves between them."""

import os
from pathlib import Path

from flwr.app import Message, RecordDict

from fedrig_core.net import flower_internals


class StateStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def load(self, device: int) -> RecordDict:
        path = self._path(device)
        return flower_internals.from_bytes(path.read_bytes()).content if path.exists() else RecordDict()

    def save(self, device: int, state: RecordDict, task: Message) -> None:
        """All or nothing, even if the worker is killed meanwhile."""
        path = self._path(device)
        if not state:
            path.unlink(missing_ok=True)
            return
        draft = path.with_suffix(f".{task.metadata.message_id}")
        with draft.open("wb") as file:
            file.write(flower_internals.to_bytes(Message(state, reply_to=task)))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)

    def _path(self, device: int) -> Path:
        return self._folder / f"{device}.state"
