"""Loads a run's folder as Python objects."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedrig_core.errors import InputError
from fedrig_core.record import log
from fedrig_core.record.summary import MODEL_NAME, Summary

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import Tensor
    from torch.nn import Module


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """Holds what a run had recorded when it was loaded. `run` and `load_run` return one."""

    folder: Path
    """The run's folder, as an absolute path."""
    summary: dict[str, Any]
    """The run's final figures, with the keys of `summary.json`."""
    rounds: "DataFrame"
    """A pandas table with a row for each round that has ended."""
    tasks: "DataFrame"
    """A pandas table with a row for each task."""

    def state_dict(self, device: int | None = None, base: "Module | None" = None) -> "dict[str, Tensor]":
        """Returns the model after the last successful round, for `module.load_state_dict`.

        The file is checked against the summary's `model_sha256`. A timing-only or killed run has no model.

        With `device`, the result has that device's personal layers. Under `base.save = false` it lacks the
        frozen tensors, unless `base` is a module from which to take them.
        """
        tensors = self._saved_model()
        if device is not None:
            tensors |= self._personal_layers(device, tensors)
        return tensors if base is None else self._base_in(base, tensors) | tensors

    def _base_in(self, module: "Module", saved: "dict[str, Tensor]") -> "dict[str, Tensor]":
        import safetensors

        from fedrig_core.learning.weights import model_sha256, saved_tensors

        with safetensors.safe_open(self.folder / MODEL_NAME, "pt") as file:
            digest = (file.metadata() or {}).get("fedrig_base_sha256")
        base = {name: each for name, each in saved_tensors(module).items() if name not in saved}
        if digest and model_sha256(base) != digest:
            raise InputError(
                f"The module's frozen tensors are not those that {self.folder} trained with. Load the same "
                "pretrained weights into it. If only unused ones differ, as PEFT's copy of a new head does, "
                "leave out base= and load the result with strict=False."
            )
        return base

    def _personal_layers(self, device: int, model: "dict[str, Tensor]") -> "dict[str, Tensor]":
        from fedrig_server.submodels.personal_store import PERSONAL_FOLDER

        path = self.folder / PERSONAL_FOLDER / f"{device}.safetensors"
        if not path.exists():
            raise InputError(
                f"{self.folder} has no personal layers of device {device!r}. Give the number of an emulated "
                "device that had an update accepted in a run with algorithm.personal."
            )
        layers = _read_tensors(path)
        if any(name not in model or each.shape != model[name].shape for name, each in layers.items()):
            raise InputError(f"Device {device}'s layers are narrower than the model's. Read {path} itself.")
        return layers

    def _saved_model(self) -> "dict[str, Tensor]":
        from fedrig_core.learning.weights import model_sha256

        path = self.folder / MODEL_NAME
        if self.summary["model_sha256"] is None:
            raise InputError(
                f"{self.folder} has no model: the run is timing-only, was killed, or is still going."
            )
        tensors = _read_tensors(path)
        if model_sha256(tensors) != self.summary["model_sha256"]:
            raise InputError(f"{path} is not the model that this run saved. Copy the run's folder again.")
        return tensors

    def __repr__(self) -> str:
        return f"<Run {str(self.folder)!r}: {self.summary['status']}, {len(self.rounds)} rounds>"


def _read_tensors(path: Path) -> "dict[str, Tensor]":
    import safetensors.torch

    try:
        return safetensors.torch.load(path.read_bytes())
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} cannot be read ({error}). Copy the run's folder again.") from error


def load_run(folder: str | os.PathLike[str]) -> Run:
    """Opens a run's folder.

    The run need not have finished. One that was killed or is still going has the status `interrupted`.
    """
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
