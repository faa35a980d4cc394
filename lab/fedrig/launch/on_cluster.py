"""Holds what the other launchers and sweeps know of runs on a cluster. It needs no Kubernetes client."""

import os
from pathlib import Path

from fedrig_core.errors import FedrigError, InputError

FOLDER_NAME, NOTE_NAME, EXPERIMENT_NAME = "kubernetes", "run.json", "experiment"


class ClusterTroubleError(FedrigError):
    """Says that the cluster is at fault, and not the experiment. A sweep ends on it."""


class RefusedError(ClusterTroubleError, InputError):
    """Says why a cluster will not start a run."""


def is_on_cluster(folder: Path) -> bool:
    return os.path.isfile(folder / FOLDER_NAME / NOTE_NAME)  # noqa: PTH113 (Path.is_file raises on some names)


def experiment_folder(folder: Path) -> Path:
    """Returns where the run's saved experiment is. The folder gets its own only with the results."""
    return folder / FOLDER_NAME / EXPERIMENT_NAME if is_on_cluster(folder) else folder


def attach_command(folder: Path) -> str:
    name = f'"{folder}"' if " " in str(folder) else folder  # as every system's shell quotes
    return f"fedrig kubernetes attach {name}"
