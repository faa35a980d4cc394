"""Stores the state dict that a user's model starts from as safetensors, and loads it into each build."""

import io
import pickle
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from fedrig_core.errors import InputError
from fedrig_core.learning.weights import load_entries

_EXTRA_STATE = "_extra_state"
_AS_BYTES = ":bytes"  # ends the name of extra state that is no tensor, and is stored as `torch.save` gives it
_UNREADABLE = pickle.UnpicklingError, safetensors.SafetensorError, AttributeError, EOFError, RuntimeError


def convert_weights(path: Path) -> bytes:
    """Returns the content of a safetensors file with the state dict that `path` holds."""
    content = path.read_bytes()
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.save(safetensors.torch.load(content))
        return safetensors.torch.save(dict(_stored(*entry) for entry in _unpickled(content).items()))
    except _UNREADABLE as error:
        raise InputError(
            f"{path} is not a plain state dict. "
            "Save it with torch.save(model.state_dict(), FILE), or as .safetensors."
        ) from error


def load_weights(module: nn.Module, path: Path) -> None:
    """Loads the file into `module`. It may lack a tied weight's other names, and extra state."""
    saved = safetensors.torch.load_file(path)
    for name in [name for name in saved if name.endswith(_AS_BYTES)]:
        saved[name.removesuffix(_AS_BYTES)] = _unpickled(saved.pop(name).numpy().tobytes())
    missing, unexpected = load_entries(module, saved)
    if not missing and not unexpected:
        return
    own = module.state_dict()
    storages = {name: value.untyped_storage() for name, value in own.items() if torch.is_tensor(value)}
    loaded = {
        storage.data_ptr()
        for name, storage in storages.items()
        if name in saved and own[name].nbytes == storage.nbytes()
    }
    spared = {name: own[name] for name in own if name not in storages or storages[name].data_ptr() in loaded}
    module.load_state_dict(spared | saved)  # which names whatever else is missing or unexpected


def _unpickled(content: bytes) -> Any:
    return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)


def _stored(name: str, value: Any) -> tuple[str, Tensor]:
    if name.endswith(_EXTRA_STATE) and not torch.is_tensor(value):
        torch.save(value, content := io.BytesIO())
        return name + _AS_BYTES, torch.frombuffer(bytearray(content.getvalue()), dtype=torch.uint8)
    return name, value.detach().clone().contiguous()
