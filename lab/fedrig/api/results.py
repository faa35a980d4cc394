"""Loads a run's folder as Python objects."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedrig_core.errors import InputError
from fedrig_core.record import log
from fedrig_core.record.summary import Summary

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """Holds the summary, rounds and tasks that a run had recorded when it was loaded."""

    folder: Path
    summary: dict[str, Any]
    rounds: "DataFrame"
    tasks: "DataFrame"

    def state_dict(self) -> "dict[str, Tensor]":
        """Returns the model after the last successful round, for `module.load_state_dict`."""
        import safetensors.torch

        from fedrig_core.learning.weights import model_sha256
        from fedrig_server.run_folder import MODEL_FILE_NAME

        path = self.folder / MODEL_FILE_NAME
        if self.summary["model_sha256"] is None:
            raise InputError(f"{self.folder} has no model: the run is timing-only, was killed, or goes on.")
        try:
            tensors = safetensors.torch.load(path.read_bytes())
        except (OSError, safetensors.SafetensorError) as error:
            raise InputError(f"{path} cannot be read ({error}). Copy the run's folder again.") from error
        if model_sha256(tensors) != self.summary["model_sha256"]:
            raise InputError(f"{path} is not the model that this run saved. Copy the run's folder again.")
        return tensors

    def __repr__(self) -> str:
        return f"<Run {str(self.folder)!r}: {self.summary['status']}, {len(self.rounds)} rounds>"


def load_run(folder: str | os.PathLike[str]) -> Run:
    """Open a run's folder. The run may have finished, been interrupted or killed, or still be going."""
    from fedrig.api.tables import Tables  # pandas

    path = path_of(folder, "folder")
    summary, tables = Summary(), Tables()
    try:
        for event in log.read_events(path):
            summary(event)
            tables(event)
    except OSError as error:
        raise InputError(f"{path / log.FILE_NAME} cannot be read: {error.strerror}.") from error
    if summary.created is None:
        raise InputError(f"{path / log.FILE_NAME} does not say what ran: it has no run_created event.")
    return Run(path, summary.figures(), tables.rounds(), tables.tasks())


def path_of(given: object, argument: str) -> Path:
    """Returns `given` as an absolute path, so that it stays right after a notebook's `%cd`."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"{argument} = {given!r} is not a path. Give a str or a Path.")
    return Path(os.path.expanduser(given)).absolute()  # noqa: PTH111 (Path's raises on an unknown user)
