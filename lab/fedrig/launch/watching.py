"""Shows a run whose server is in a container or a pod, from the events that arrive in its folder."""

from collections.abc import Sequence
from pathlib import Path

from fedrig.run_terminal import Terminal
from fedrig.terminal import say
from fedrig_core.errors import FedrigError, InputError
from fedrig_core.record import log
from fedrig_core.record.summary import Summary
from fedrig_server.dashboard import report
from fedrig_server.interrupts import INTERRUPTED_STATUS, uninterrupted


class Watcher:
    """Prints a run's progress as its log grows, and how it ended."""

    def __init__(self, folder: Path, listener: log.Listener = lambda event: None) -> None:
        self._folder, self._listener = folder, listener
        self.terminal, self._summary = Terminal(), Summary()
        self.has_ended = False
        self._reader = log.EventReader(folder)

    @property
    def status(self) -> str | None:
        return self._summary.figures()["status"] if self.has_ended else None

    def catch_up(self) -> None:
        with uninterrupted():
            for event in self._reader.new_events():
                self._summary(event)
                self.terminal(event)
                self._listener(event)
                self.has_ended |= event.event == "run_ended"

    def show_summary(self) -> None:
        self.terminal.show_summary(self._summary.figures(), self._folder)

    def conclude(self) -> int | None:
        """Shows the summary, and returns the exit status. Returns None if the run failed or never ended."""
        self.catch_up()
        if self._summary.created and not (self._folder / report.FILE_NAME).exists():  # the server was killed
            report.write_report([self._folder], self._folder / report.FILE_NAME)
        if self.status in (None, "failed"):
            return None
        self.show_summary()
        return 0 if self.status == "finished" else INTERRUPTED_STATUS


def server_error(exit_status: int, error_lines: Sequence[str]) -> FedrigError:
    """Prints what a server said before it ended, and returns its last line as an error."""
    *before, last = error_lines or [f"The server ended with status {exit_status}."]
    for line in before:
        say(line, stderr=True)
    return (InputError if exit_status == InputError.exit_status else FedrigError)(
        last.removeprefix("Error: ")
    )
