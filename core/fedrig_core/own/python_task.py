"""A task from a user's Python file."""

import io
import pickle
from collections.abc import Callable
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from fedrig_core.data.prepared import data_root
from fedrig_core.errors import InputError
from fedrig_core.own.draws import Draws
from fedrig_core.own.fitting import fit_task
from fedrig_core.own.kept import KeptData, digests, keep
from fedrig_core.own.samples import gather
from fedrig_core.own.source import Source, load_source
from fedrig_core.own.task import Task
from fedrig_core.tasks.base import LearningTask

_WEIGHTS_NAME = "initial.safetensors"


def python_task(path: Path, name: str) -> tuple[LearningTask, KeptData]:
    source = load_source(path)
    task: Task = source.find(name, "fedrig.Task", lambda value: isinstance(value, Task))
    kept = KeptData.beside(source.folder, name)
    try:
        folder_name = kept.folder_name if kept else _prepare(source, task)
    except InputError as error:
        if (noted := KeptData.noted_in(source.folder)) is None or noted.settings != name:
            raise
        if changed := noted.changed_files(source.folder):
            why = f"{changed[0]} is not as it was in the run, so the run's prepared data is not used."
        else:
            why = noted.describe_lack(source.folder)
        raise InputError(f"{why} Reading the data afresh fails: {error}") from error
    weights = data_root() / folder_name / _WEIGHTS_NAME
    build = model_builder(source, task, weights if task.initial_weights else None)
    with source.running():
        fitted = fit_task(path, task, {"own": build}, folder_name)
    if kept is None:
        kept = KeptData(folder_name, name, digests(source.folder, source.files))
        kept.check_against_note(source.folder)
    return fitted, kept


def _prepare(source: Source, task: Task) -> str:
    extras = {}
    if task.initial_weights:
        with source.running():
            extras[_WEIGHTS_NAME] = safetensors.torch.save(
                _read_weights(Path(task.initial_weights).absolute())
            )
    with source.running(keep_what_it_reads=False), source.draws.drawing():
        data = gather(task.data(), task.test_data() if task.test_data else None, task.test_share)
    return keep(data, extras)


def _read_weights(path: Path) -> dict[str, Tensor]:
    content = path.read_bytes()
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load(content)
        tensors = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        return {name: value.detach().clone().contiguous() for name, value in tensors.items()}
    except (
        pickle.UnpicklingError,
        safetensors.SafetensorError,
        AttributeError,
        EOFError,
        RuntimeError,
    ) as error:
        raise InputError(
            f"{path} is not a plain state dict. "
            "Save it with torch.save(model.state_dict(), FILE), or as .safetensors."
        ) from error


def model_builder(source: Source, task: Task, weights: Path | None) -> Callable[[], nn.Module]:
    built: list[nn.Module] = []

    def build() -> nn.Module:
        # The experiment has seeded PyTorch alone.
        with source.running(), Draws(int(torch.randint(2**62, ()))).drawing():
            module = task.model()
            if not isinstance(module, nn.Module):
                raise ValueError(
                    f"model() gives a {type(module).__name__}, and should give a torch.nn.Module"
                )
            if module in built:  # its weights would follow neither the seed nor the server's
                raise ValueError("model() should make a new model each time that it is called")
            built[:] = [module]
            if weights is not None:
                _load_weights(module, safetensors.torch.load_file(weights))
        return module

    return build


def _load_weights(module: nn.Module, saved: dict[str, Tensor]) -> None:
    """Loads a state dict in which tied weights may stand under one name only, as safetensors saves them."""
    missing, unexpected = module.load_state_dict(saved, strict=False)
    if not missing and not unexpected:
        return
    storages = {
        name: (value, value.untyped_storage())
        for name, value in module.state_dict().items()
        if torch.is_tensor(value)
    }
    loaded = {
        storage.data_ptr()
        for name, (value, storage) in storages.items()
        if name in saved and value.nbytes == storage.nbytes()
    }
    tied = {name: value for name, (value, storage) in storages.items() if storage.data_ptr() in loaded}
    module.load_state_dict(tied | saved)  # which names whatever else is missing or unexpected
