"""Stores a user's prepared data, and writes the manifest through which a run's copy finds it again.

Their own files are always read afresh, since what `data()` reads may have changed. The copy in a run's folder
comes with a note, so workers need none of the original data, and a repeated run has the very same samples.
For another machine, the run's folder also holds a copy of the prepared data.
"""

import hashlib
import json
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from fedrig_core.data.prepared import Prepared, data_root, is_prepared, open_prepared, save_prepared
from fedrig_core.errors import InputError
from fedrig_core.file_digest import sha256_of

NOTE_NAME = "fedrig-data.json"
SAMPLES_NAME = "data"  # in a run's folder. Not under inputs, whose digests make up a study's run ids
FORMAT = 1
_NAME_PREFIX = "own-"


@dataclass(frozen=True)
class DataManifest:
    """Names a folder of prepared data, and the files and settings that it was made from."""

    folder_name: str
    settings: str  # what else chose the data
    file_sha256: dict[str, str]  # by path from the task's folder
    label_names: list[str] = field(default_factory=list)
    feature_names: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    fill_values: dict[str, float] = field(default_factory=dict)  # by feature, for its missing values
    format: int = FORMAT

    @classmethod
    def noted_in(cls, folder: Path) -> Self | None:
        """Returns the manifest in `folder`, which has one if it is a run's copy of a task."""
        if not (path := folder / NOTE_NAME).is_file():
            return None
        try:
            manifest = cls(**json.loads(path.read_bytes()))
            names = manifest.folder_name, *manifest.file_sha256.keys()
            if not all(isinstance(name, str) for name in names):
                raise TypeError("a name is not text")
        except (ValueError, TypeError, AttributeError) as error:
            raise InputError(
                f"{path} is damaged ({error}). Delete it to have the data read again."
            ) from error
        return manifest

    @classmethod
    def beside(cls, folder: Path, settings: str) -> Self | None:
        """Returns the manifest in `folder`, unless the files have changed since or its data is missing."""
        manifest = cls.noted_in(folder)
        if manifest is None or manifest.changed_files(folder) or manifest.settings != settings:
            return None
        has_data = is_prepared(data_root() / manifest.folder_name) or manifest._restore(folder)
        return manifest if has_data else None

    def changed_files(self, folder: Path) -> list[str]:
        found = digests(folder, filter(Path.is_file, (folder / name for name in self.file_sha256)))
        return [name for name, digest in self.file_sha256.items() if found.get(name) != digest]

    @property
    def size_bytes(self) -> int:
        return sum(path.stat().st_size for path in (data_root() / self.folder_name).iterdir())

    def copy_samples(self, run_folder: Path) -> None:
        source, target = data_root() / self.folder_name, run_folder / SAMPLES_NAME / self.folder_name
        copy_files(source, filter(Path.is_file, source.iterdir()), target)

    def describe_lack(self, folder: Path) -> str:
        """Returns which data the copy of a task in `folder` lacks, and where to get it."""
        return (
            f"This run's prepared data, {self.folder_name}, is neither in {data_root()} nor in "
            f"{self._samples_beside(folder).parent}. Copy that folder to either, from the FEDRIG_DATA of the "
            "machine that made the run."
        )

    def check_against_note(self, folder: Path) -> None:
        """Refuses this data if `folder` is a run's unedited copy of a task, and that run had other data."""
        noted = self.noted_in(folder)
        is_repeat = noted and noted.settings == self.settings and not noted.changed_files(folder)
        if noted and is_repeat and noted.folder_name != self.folder_name:
            raise InputError(
                f"{noted.describe_lack(folder)} Reading the data afresh gives other samples or initial "
                f"weights. To run on those, delete {folder / NOTE_NAME}."
            )

    def _samples_beside(self, folder: Path) -> Path:
        return folder.parent.parent / SAMPLES_NAME / self.folder_name  # from the run's inputs/task

    def _restore(self, folder: Path) -> bool:
        """Prepares the data from the samples in the run's folder, and returns whether it has them."""
        if not is_prepared(samples := self._samples_beside(folder)):
            return False
        data = open_prepared(samples)
        extras = {path.name: path.read_bytes() for path in sorted(samples.glob("[!.]*.safetensors"))}
        if _folder_name(data, extras) != self.folder_name:
            raise InputError(f"{samples} is not the data that its run used. Copy the run's folder again.")
        store_data(data, extras)
        return True

    def copy(self, source: Path, target: Path) -> None:
        copy_files(source, [source / name for name in self.file_sha256], target)
        # The note's digest is part of a study's run ids, so a field that came later is written only if used.
        fields = {key: value for key, value in asdict(self).items() if value or key != "fill_values"}
        note = json.dumps(fields, indent=2) + "\n"
        (target / NOTE_NAME).write_bytes(note.encode())  # Windows must give the digest that a container does


def store_data(data: Prepared, extras: Mapping[str, bytes]) -> str:
    """Saves the data in a folder that is named after its content, and returns that name."""
    name = _folder_name(data, extras)
    if not is_prepared(data_root() / name):
        save_prepared(data_root() / name, data, extras)
    return name


def _folder_name(data: Prepared, extras: Mapping[str, bytes]) -> str:
    parts: list[Any] = [json.dumps(data.owner_names).encode(), *extras.values()]
    for values in (*vars(data.train).values(), *vars(data.test).values()):
        if values is not None:
            parts += [f"{values.dtype}{values.shape}".encode(), np.ascontiguousarray(values)]
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return f"{_NAME_PREFIX}{digest.hexdigest()[:20]}"


def is_named_by_content(folder_name: str) -> bool:
    return folder_name.startswith(_NAME_PREFIX)


def digests(folder: Path, files: Iterable[Path]) -> dict[str, str]:
    return {path.relative_to(folder).as_posix(): sha256_of(path) for path in files}


def copy_files(source: Path, files: Iterable[Path], target: Path) -> None:
    for path in files:
        copy = target / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
