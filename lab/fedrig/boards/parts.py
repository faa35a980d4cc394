"""Splits what goes onto a board into parts, so that only those that differ from the board's are sent."""

import hashlib
import shutil
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from fedrig.boards.ssh import script
from fedrig.launch.compose import stage
from fedrig_core import resources

_CODE = ("core", "client", "lab")  # not experiments/ or traces/, where a checkout may hold anyone's data


@dataclass(frozen=True)
class Part:
    """Names a file or folder to install, with the mark that shows whether a board has it already."""

    path: Path  # a file or a folder
    mark: str  # what the board notes once it has this

    @classmethod
    def at(cls, path: Path) -> "Part":
        digest = hashlib.sha256()
        for file in _files(path):
            with file.open("rb") as content:
                digest.update(file.relative_to(path).as_posix().encode())
                digest.update(hashlib.file_digest(content, "sha256").digest())
        return cls(path, digest.hexdigest())

    @property
    def size_bytes(self) -> int:
        return sum(file.stat().st_size for file in _files(self.path))


def write_software(folder: Path) -> dict[str, Part]:
    """Writes two parts into `folder`: this fedrig without its server, and the list of its libraries."""
    stage(whole := folder / "whole")
    (folder / "code").mkdir()
    for name in _CODE:
        (whole / name).rename(folder / "code" / name)
    shutil.rmtree(whole)
    libraries = {name: script(name) for name in ("libraries.sh", "requirements.txt")}
    libraries["constraints.txt"] = (resources.ROOT / "constraints.txt").read_text(encoding="utf-8").encode()
    write_files(folder / "libraries", libraries)
    return {name: Part.at(folder / name) for name in ("libraries", "code")}


def unit_for(server: str) -> bytes:
    return script("fedrig.service").replace(b"@SERVER@", server.encode())


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)


def write_archive(target: IO[bytes], contents: Mapping[str, Path]) -> None:
    def owned_by_root(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        # Whatever the laptop's users and umask are. It is unpacked where only root can look.
        entry.mode = 0o755 if entry.isdir() else 0o644
        entry.uid = entry.gid = 0
        entry.uname = entry.gname = ""
        return entry

    with tarfile.open(fileobj=target, mode="w:gz", compresslevel=1, dereference=True) as archive:
        for name, path in contents.items():
            archive.add(path, name, filter=owned_by_root)
    target.seek(0)


def _files(path: Path) -> list[Path]:
    return [path] if path.is_file() else sorted(filter(Path.is_file, path.rglob("*")), key=Path.as_posix)
