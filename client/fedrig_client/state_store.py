"""Keeps each device's `Context.state` on disk, so that it outlives workers and can move between them."""

from pathlib import Path

from flwr.app import Message, RecordDict

from fedrig_core.durable import flush
from fedrig_core.errors import FedrigError
from fedrig_core.net import flower_internals
from fedrig_core.net.state_files import draft_path, state_path


class StateStore:
    """Reads states from the run's folder, and writes new ones as drafts that the server commits.

    A worker that has timed out may wake up rounds later, and must not overwrite newer state.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def load(self, device: int) -> RecordDict:
        path = state_path(self._folder, device)
        try:
            return flower_internals.from_bytes(path.read_bytes()).content if path.exists() else RecordDict()
        except ValueError as error:
            raise FedrigError(
                f"{path} is damaged. Delete it, and every device's state starts anew"
            ) from error

    def save(self, device: int, state: RecordDict, task: Message, draft: str) -> None:
        if state or state_path(self._folder, device).exists():
            path = draft_path(self._folder, draft)
            try:
                path.write_bytes(flower_internals.to_bytes(Message(state, reply_to=task)))
                flush(path)
            except OSError as error:
                path.unlink(missing_ok=True)
                raise FedrigError(f"cannot write {path}: {error.strerror}") from error


class OwnStateStore(StateStore):
    """Commits a board's state itself, as nobody else writes there. A save is atomic, even in a power cut."""

    def save(self, device: int, state: RecordDict, task: Message, draft: str) -> None:
        super().save(device, state, task, "own")  # under one name, so that cut-short drafts do not pile up
        if not (state or state_path(self._folder, device).exists()):
            return
        draft_path(self._folder, "own").replace(state_path(self._folder, device))
        flush(self._folder)  # or a power cut could undo the renaming, after the server has counted on it
