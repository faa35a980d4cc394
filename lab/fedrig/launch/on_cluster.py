"""Tells whether a run's folder belongs to a run that is on a cluster. It needs no Kubernetes client."""

import os
from pathlib import Path

FOLDER_NAME, NOTE_NAME, EXPERIMENT_NAME = "kubernetes", "run.json", "experiment"


def is_on_cluster(folder: Path) -> bool:
    return os.path.isfile(folder / FOLDER_NAME / NOTE_NAME)  # noqa: PTH113 (Path.is_file raises on some names)


def experiment_folder(folder: Path) -> Path:
    """Returns where the run's saved experiment is. The folder gets its own only with the results."""
    return folder / FOLDER_NAME / EXPERIMENT_NAME if is_on_cluster(folder) else folder


def attach_command(folder: Path) -> str:
    name = f'"{folder}"' if " " in str(folder) else folder  # as every system's shell quotes
    return f"fedrig kubernetes attach {name}"
