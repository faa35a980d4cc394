"""Manages a board's folder: it reads the `kit/` that set-up put there, and keeps each run's `state/`."""

import hashlib
import shutil
import sys
from functools import partial
from pathlib import Path

from fedrig_client.board import sensors
from fedrig_client.runner import LocalRunner, Runner
from fedrig_client.state_store import OwnStateStore
from fedrig_core.boards.manifest import Manifest
from fedrig_core.errors import InputError
from fedrig_core.failures import explain, summarise
from fedrig_core.net.rig_pb2 import Health, Kit, Welcome

_KEPT_RUNS = 3  # so that one can be resumed after another has been tried


class Board:
    """Makes a worker one real device: it describes the kit, reads the sensors and joins runs."""

    def __init__(self, home: Path) -> None:
        self._home = home.absolute()  # a task's code runs in folders of its own
        self._runs = self._home / "state" / "runs"
        self.kit()
        try:
            self._runs.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise self._cannot_write(error) from error

    def kit(self) -> Kit:
        manifest = Manifest.read(self._home / "kit")
        return Kit(terms=manifest.terms, keeps_own_data=manifest.own_data is not None)

    def health(self) -> Health:
        return sensors.read_sensors(sensors.SYSFS)

    def join(self, welcome: Welcome) -> Runner:
        from fedrig_client.board.app import board_app  # emulated workers do without

        folder = self._runs / hashlib.sha256(welcome.run_id.encode()).hexdigest()[:16]
        try:
            self._make_room(folder)
        except OSError as error:
            raise self._cannot_write(error) from error
        app, config = board_app(self._home, folder), dict(welcome.run_config)
        describe = partial(_describe, is_private=self.kit().keeps_own_data)
        return LocalRunner(app, config, OwnStateStore(folder), describe=describe)

    def _make_room(self, folder: Path) -> None:
        """Deletes the state of older runs. They count in the order of joining, as the clock may be wrong."""
        folder.mkdir(parents=True, exist_ok=True)
        joined = self._runs / "joined"
        earlier = joined.read_text("ascii", "ignore").split() if joined.exists() else []
        kept = [*(name for name in earlier if name != folder.name), folder.name][-_KEPT_RUNS:]
        if kept != earlier:
            joined.write_text("\n".join(kept), "ascii")
        for path in self._runs.iterdir():
            if path.is_dir() and path.name not in kept:
                shutil.rmtree(path)

    def _cannot_write(self, error: OSError) -> InputError:
        return InputError(f"Cannot write in {self._runs}: {error.strerror}. The board keeps its state there.")


def _describe(error: BaseException, is_private: bool) -> str:
    """Describes an error for the server. A text that may quote private data stays in the board's log."""
    is_input = isinstance(error, InputError)
    text = str(error) if is_input else str(explain(error) or summarise(error))
    print(f"Error: {text}", file=sys.stderr)
    if not is_private:
        return text
    return f"{'it cannot read its own data' if is_input else type(error).__name__}. Its log says why"
