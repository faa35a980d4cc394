"""The image's cache of compiled modules, in a small Python environment of its own."""

import os
import subprocess
import sys
import venv

import pytest

from fedrig_core.resources import ROOT

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="only the image has the cache")
_SAVE = "import pathlib, library; from fedrig_core.quick_imports import *; save_cache(pathlib.Path('cache'))"
_LOAD = "from fedrig_core.quick_imports import *\nwith quick_imports(): import library\nprint(library.VALUE)"


def test_the_cache_is_used_until_a_package_changes(tmp_path):
    venv.create(tmp_path)
    (packages,) = tmp_path.glob("lib/python*/site-packages")

    def python(code, **variables):
        variables |= {"PATH": os.defpath, "PYTHONPATH": str(ROOT / "core")}
        command = tmp_path / "bin" / "python", "-P", "-B", "-c", code
        return subprocess.check_output(command, cwd=tmp_path, env=variables, text=True).strip()

    (packages / "library.py").write_text("VALUE = 'old'")
    python(_SAVE)
    (packages / "library.py").write_text("VALUE = 'new'")
    assert python(_LOAD, FEDRIG_MODULE_CACHE="cache") == "old"
    (packages / "library-2.0.dist-info").mkdir()
    assert python(_LOAD, FEDRIG_MODULE_CACHE="cache") == "new"
