"""`make setup` on other people's machines. Scripts stand in for their programs, and install nothing."""

import os
import re
import shutil
import subprocess
import sys

import pytest
import uv

from fedrig_core.resources import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("make") or os.name == "nt", reason="needs make and sh")


class Machine:
    """A clone, and a PATH with only the programs that a test gives it."""

    def __init__(self, folder):
        self.folder = folder
        for name in ("Makefile", "pyproject.toml", "constraints.txt"):
            shutil.copy(ROOT / name, folder)
        for name in ("bin", ".venv/bin"):
            (folder / name).mkdir(parents=True)
        for name in ("make", "touch", "echo", "rm"):
            (folder / "bin" / name).symlink_to(shutil.which(name))
        self.add("bin/uname", "echo Linux x86_64")

    def add(self, path, script):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / path).chmod(0o755)

    def make(self, *arguments, **variables):
        """Returns the exit status, and all that was printed."""
        done = subprocess.run(
            ["make", "--silent", *arguments],
            cwd=self.folder,
            env={"PATH": str(self.folder / "bin"), "HOME": str(self.folder), **variables},
            capture_output=True,
            text=True,
            check=False,
        )
        return done.returncode, done.stdout + done.stderr


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_without_a_python_uv_fetches_one_that_the_pinned_packages_have_wheels_for(machine, tmp_path):
    (tmp_path / "bin" / "uv").symlink_to(uv.find_uv_bin())
    (tmp_path / "empty").mkdir()
    mirror = (tmp_path / "empty").as_uri()  # so uv's error names the file that it chose
    _, shown = machine.make("setup", UV_MANAGED_PYTHON="1", UV_PYTHON_INSTALL_MIRROR=mirror)
    assert set(re.findall(r"cpython-(3\.\d+)", shown)) == {"3.14"}, shown


@pytest.mark.parametrize(("program", "backend"), [("nvidia-smi", "auto"), ("intel_gpu_top", "cpu")])
def test_only_an_nvidia_card_brings_a_gpu_build_of_pytorch(machine, program, backend):
    machine.add("bin/uv", 'echo "$@"')
    machine.add(f"bin/{program}", "")
    status, shown = machine.make("setup")
    assert (status, re.findall(r"--torch-backend (\S+)", shown)) == (0, [backend])


def test_a_python_without_venv_is_named_with_its_package(machine):
    machine.add("bin/python3", "echo ensurepip is not available; exit 1")
    status, shown = machine.make("demo")
    assert status and "apt install python3-venv" in shown


def test_an_intel_mac_is_sent_to_compose_before_anything_is_installed(machine):
    machine.add("bin/uname", "echo Darwin x86_64")
    machine.add("bin/python3", "echo installing")
    status, shown = machine.make("demo")
    assert status and "docker compose up" in shown and "installing" not in shown


@pytest.mark.parametrize(("root", "fleet"), [("/var/snap/docker/common", "local"), ("/var/lib", "docker")])
def test_the_demo_does_without_containers_that_would_fail_and_says_why(machine, root, fleet):
    machine.add("bin/uv", "")
    machine.add("bin/docker", f"echo {root}")
    machine.add("deploy/offline/prepare.sh", "")
    machine.add(".venv/bin/python", f'exec "{sys.executable}" "$@"')
    machine.add(".venv/bin/fedrig", 'echo "$@"')
    status, shown = machine.make("demo", PYTHONPATH=os.pathsep.join(sys.path))
    assert (status, "is a snap" in shown) == (0, fleet == "local")
    assert f"run demo --on {fleet}" in shown


@pytest.mark.parametrize("failing", [None, "ruff", "mypy", "lint-imports", "pytest"])
def test_check_fails_with_any_of_its_tools_and_runs_the_tests_all_the_same(machine, failing):
    machine.add("bin/uv", "")
    for tool in ("ruff", "mypy", "lint-imports", "pytest"):
        machine.add(f".venv/bin/{tool}", f'echo {tool} "$@"; exit {int(tool == failing)}')
    status, shown = machine.make("check")
    assert (bool(status), "tests/pins" in shown) == (failing is not None, True)
