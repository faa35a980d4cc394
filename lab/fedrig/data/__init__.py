"""Fetching and converting each task's data, once, into the folder that workers map."""

from collections.abc import Callable
from pathlib import Path

from fedrig.data.digits import prepare_digits
from fedrig.data.mnist import prepare_mnist
from fedrig.data.synthetic import prepare_synthetic
from fedrig_core.data.prepared import data_root, is_prepared, open_prepared
from fedrig_core.errors import InputError, suggest
from fedrig_core.tasks import TASKS


def prepare(task: str, devices: int = 1, source: Path | None = None) -> Path:
    """The task's prepared folder, made now if it is missing. `source` holds files already downloaded."""
    if task not in TASKS:
        raise InputError(f"There is no task '{task}'. {suggest(task, TASKS)}")
    if source is not None and task != "mnist":
        raise InputError(f"--from has no use for {task}, which needs no download. Leave it out.")
    folder = data_root() / TASKS[task].folder_name(devices)
    preparers: dict[str, Callable[[], None]] = {
        "digits": lambda: prepare_digits(folder),
        "mnist": lambda: prepare_mnist(folder, source),
        "synthetic": lambda: prepare_synthetic(folder, devices),
    }
    if not is_prepared(folder):
        preparers[task]()
    open_prepared(folder)  # so that damaged data is never called ready
    return folder
