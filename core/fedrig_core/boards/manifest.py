"""Describes a board's kit: the files in it, and what a run must agree with in order to use it.

kit.json             the `Manifest`
samples/             the board's training samples, unless it keeps its own data; with personal layers,
                     its test samples too
task/, algorithm/    the user's code
frozen.safetensors   the tensors that never travel with a task: frozen ones, and the first personal ones
"""

import hashlib
import json
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field, ValidationError

from fedrig_core.data.federated import Split
from fedrig_core.data.prepared import Samples
from fedrig_core.errors import InputError
from fedrig_core.experiment.schema import Experiment
from fedrig_core.user_code.data_manifest import digests
from fedrig_core.user_code.lookup import data_manifest_of, path_of
from fedrig_core.user_code.source import load_source
from fedrig_core.userfiles import Format, Table

MANIFEST_FILE, FROZEN_FILE = "kit.json", "frozen.safetensors"
SAMPLES_FOLDER, TASK_FOLDER, ALGORITHM_FOLDER = "samples", "task", "algorithm"
MEND = "Run 'fedrig pi setup' again, with this experiment"


class Form(Table):
    """Gives the type and the shape of one stored input or target."""

    dtype: str
    shape: tuple[int, ...]


class Manifest(Table):
    """Says which board, device and experiment a kit was packed for."""

    format: Format = 1
    name: str
    device: int
    terms: dict[str, str]
    experiment: Experiment  # as it was packed; the names of its files have no folders
    own_data: str | None = None  # a path on the board
    forms: tuple[Form, Form]
    feature_names: list[str] = Field(default=[])  # of a table
    label_names: list[str] = Field(default=[])

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / MANIFEST_FILE
        try:
            return cls.model_validate_json(path.read_bytes())
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Run 'fedrig pi setup'.") from error
        except ValidationError as error:
            raise InputError(
                f"{path} is damaged, or from a newer fedrig. Run 'fedrig pi setup' again."
            ) from error


def stored_samples(split: Split, device: int) -> Samples:
    rows = split.rows_at(np.arange(split.offsets[device], split.offsets[device + 1]))
    return Samples(split.x[rows], split.y[rows])


def terms_of(experiment: Experiment, name: str, device: int, samples: Samples | None) -> dict[str, str]:
    """Returns all that a kit fixes. Everything else comes from the server in each run."""
    terms = {"board": name, "task": Path(experiment.task).name, "seed": str(experiment.seed)}
    terms |= {"partition": experiment.data.partition, "device": str(device)}
    if experiment.has_own_task:
        data = data_manifest_of(experiment)
        terms |= {"task's files": _digest(json.dumps(data.file_sha256, sort_keys=True).encode())}
        terms |= {"task's data": data.folder_name}
    if experiment.algorithm.personal:
        terms["personal layers"] = _digest(json.dumps(sorted(experiment.algorithm.personal)).encode())
    if samples is not None:
        terms["share of the samples"] = _digest(samples.x.tobytes(), samples.y.tobytes())
    if experiment.has_own_algorithm:
        source = load_source(path_of(experiment.algorithm.name))
        files = digests(source.folder, source.files)
        terms["algorithm's files"] = _digest(json.dumps(files, sort_keys=True).encode())
    return terms


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]
