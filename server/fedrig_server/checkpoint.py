"""Writes and reads `checkpoint.safetensors`, which holds all that a run needs to carry on after a round.

It is one file, replaced by a rename, so a kill at any moment leaves the old one or the new one whole. It says
how long the event log was, and a resume sets aside whatever the log holds beyond that.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from fedrig_core.durable import replace_file
from fedrig_core.errors import InputError, newer_format
from fedrig_core.learning.weights import Weights

FILE_NAME = "checkpoint.safetensors"
FORMAT = 1
_PARAMETERS, _BUFFER = "parameters", "buffer/"


@dataclass(frozen=True)
class Progress:
    """How far a run has come."""

    round: int = 0  # the last one completed
    now_s: float = 0.0
    model_version: int = 0
    log_bytes: int = 0


@dataclass(frozen=True)
class SavedState:
    """The tensors and JSON values that a checkpoint stores."""

    tensors: dict[str, Tensor] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)  # as JSON holds them

    def __or__(self, other: "SavedState") -> "SavedState":
        return SavedState(self.tensors | other.tensors, self.facts | other.facts)


class Resumable:
    """A part of a run whose state a checkpoint holds. This base class has none."""

    def save(self) -> SavedState:
        """Returns the state as of the last round that closed, under names that no other part uses."""
        return SavedState()

    def restore(self, saved: SavedState) -> None:
        """Takes its own state from among all that the checkpoint holds."""

    def tidy(self) -> None:
        """Deletes the files that neither it nor the latest checkpoint needs."""


@dataclass(frozen=True)
class Checkpoint:
    """The contents of a checkpoint's file."""

    progress: Progress
    state: SavedState


def model_tensors(model: Weights) -> dict[str, Tensor]:
    return {_PARAMETERS: model.parameters, **prefixed(_BUFFER, model.buffers)}


def model_in(tensors: Mapping[str, Tensor]) -> Weights:
    """Returns the model that `model_tensors` has put among `tensors`."""
    return Weights(tensors[_PARAMETERS], unprefixed(_BUFFER, tensors))


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + name: value for name, value in tensors.items()}


def unprefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}


def to_bytes(tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    # The format refuses tensors that share memory, and forgets their order, which a user's hook may go by.
    copies = {name: value.contiguous().clone() for name, value in tensors.items()}
    return safetensors.torch.save(copies, {**(metadata or {}), "order": json.dumps([*tensors])})


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Returns the tensors and the metadata that `to_bytes` was given."""
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata() or {}
        names = json.loads(metadata["order"]) if "order" in metadata else file.keys()
        # Copies, since Windows cannot replace a file that is mapped.
        return {name: file.get_tensor(name).clone() for name in names}, metadata


def write_checkpoint(folder: Path, checkpoint: Checkpoint) -> None:
    header = {"format": FORMAT, "progress": asdict(checkpoint.progress), "facts": checkpoint.state.facts}
    replace_file(folder / FILE_NAME, to_bytes(checkpoint.state.tensors, {"fedrig": json.dumps(header)}))


def read_checkpoint(folder: Path) -> Checkpoint | None:
    if not (path := folder / FILE_NAME).exists():
        return None
    try:
        tensors, metadata = read_tensors(path)
        header = json.loads(metadata["fedrig"])
        if header["format"] > FORMAT:
            raise newer_format(path, header["format"])
        return Checkpoint(Progress(**header["progress"]), SavedState(tensors, header["facts"]))
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"{path} is damaged ({error}). The run has to be repeated.") from error
