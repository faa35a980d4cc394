"""Which fedrig this is. Two checkouts can share a version and still give different numbers."""

import hashlib
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from fedrig_core import __version__
from fedrig_core.resources import shipped

_PACKAGES = ("fedrig", "fedrig_server", "fedrig_core")


@cache
def release() -> str:
    digest = hashlib.sha256()
    files = [*shipped("traces").values(), *shipped("device_profiles").values()]
    for package in _PACKAGES:
        spec = find_spec(package)
        assert spec and spec.origin
        folder = Path(spec.origin).parent
        files += sorted(folder.rglob("[!.]*.py"), key=Path.as_posix)
    for path in files:
        digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return f"fedrig {__version__} (source {digest.hexdigest()[:8]})"
