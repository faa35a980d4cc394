"""Digests fedrig's own source, since two checkouts can share a version and give different numbers."""

import hashlib
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

_DIGITS = 12


def source_digest(packages: Iterable[str], other_files: Iterable[Path] = ()) -> str:
    """Digests the packages' modules. A wheel and a checkout agree, whatever their line endings."""
    files = {f"{path.parent.name}/{path.name}": path for path in other_files}
    for package in packages:
        spec = find_spec(package)
        assert spec and spec.origin
        folder = Path(spec.origin).parent
        for path in folder.rglob("*.py"):
            parts = path.relative_to(folder).with_suffix("").parts
            if all(map(str.isidentifier, parts)):  # editors and file managers leave files such as ._app.py
                files[".".join([package, *parts])] = path
    digest = hashlib.sha256()
    for name, path in sorted(files.items()):
        digest.update(name.encode() + hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).digest())
    return digest.hexdigest()[:_DIGITS]
