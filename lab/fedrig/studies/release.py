"""Which fedrig this is. Two checkouts can share a version and still give different numbers."""

import hashlib
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from fedrig_core import __version__

_PACKAGES = ("fedrig", "fedrig_server", "fedrig_core")


@cache
def release() -> str:
    digest = hashlib.sha256()
    for package in _PACKAGES:
        spec = find_spec(package)
        assert spec and spec.origin
        folder = Path(spec.origin).parent
        for name in sorted(path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*.py")):
            digest.update((folder / name).read_bytes().replace(b"\r\n", b"\n"))
    return f"fedrig {__version__} (source {digest.hexdigest()[:8]})"
