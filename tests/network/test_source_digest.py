"""What tells two copies of fedrig's source apart, and what does not."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fedrig_client
import fedrig_core
from fedrig_core import __version__
from fedrig_core.net.rig_pb2 import Hello
from fedrig_server.network.admission import assign_number


@pytest.fixture
def installed(tmp_path):
    """The packages side by side, as a wheel has them."""
    for package in (fedrig_core, fedrig_client):
        folder = Path(package.__file__).parent
        shutil.copytree(folder, tmp_path / folder.name, ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


def place_of_worker_in(folder):
    code = "from fedrig_core.net.worker_source import WORKER_SOURCE; print(WORKER_SOURCE)"
    environment = os.environ | {"PYTHONPATH": str(folder)}
    digest = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).strip()
    hello = Hello(version=__version__, source_digest=digest)
    return assign_number(hello, None, "127.0.0.1", [None], None, False)


def test_line_endings_and_stray_files_change_nothing(installed):
    for path in installed.rglob("*.py"):
        path.write_bytes(path.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
    for name in ("._app.py", "app copy.py", ".ipynb_checkpoints/app.py", "__pycache__/app.pyc"):
        (path := installed / "fedrig_client" / name).parent.mkdir(exist_ok=True)
        path.write_text("stray")
    assert place_of_worker_in(installed) == 0


@pytest.mark.parametrize("module", ["fedrig_client/app.py", "fedrig_core/learning/training.py"])
def test_a_worker_with_an_edited_module_has_no_place(installed, module):
    with (installed / module).open("a") as file:
        file.write("STEPS = 1\n")
    assert "Install the same on both" in place_of_worker_in(installed)


def test_a_worker_that_states_no_digest_has_no_place():
    assert "source unknown" in assign_number(
        Hello(version=__version__), None, "127.0.0.1", [None], None, False
    )
