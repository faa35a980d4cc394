"""fedrig as users install it, run far from any checkout."""

import os
import subprocess
import sys

import pytest
import uv

from tests.containers.conftest import ROOT, copy_checkout
from tests.runs import summary_of

pytestmark = [pytest.mark.docker, pytest.mark.timeout(1200)]


def call(*command, cwd):
    subprocess.run(list(map(str, command)), cwd=cwd, check=True)


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    """One environment, with only the dependencies that fedrig declares."""
    home = tmp_path_factory.mktemp("installed")
    call(uv.find_uv_bin(), "venv", "--quiet", "--python", sys.executable, "venv", cwd=home)

    def install(requirement):
        options = (
            "--quiet",
            "--python",
            "venv",
            "--constraint",
            ROOT / "constraints.txt",
            "--reinstall-package",
            "fedrig",
        )
        call(uv.find_uv_bin(), "pip", "install", *options, requirement, cwd=home)
        return home / "venv" / "bin" / "fedrig"

    return install


def wheel_of(source):
    call(uv.find_uv_bin(), "build", "--quiet", cwd=source)  # by way of the source distribution
    return next(source.glob("dist/*.whl"))


def git_url_of(source):
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"
    for step in (("init", "--quiet"), ("add", "--all"), ("commit", "--quiet", "--message", "test")):
        call(*git, *step, cwd=source)
    return f"fedrig @ git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel_of, git_url_of])
def test_the_demo_runs_on_containers(install, tmp_path, package):
    fedrig = install(package(copy_checkout(tmp_path / "source")))
    (tmp_path / "source").rename(tmp_path / "gone")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    brief = "--set=rounds=1", "--set=fleet.workers=2", "--set=training.max_samples=20"
    command = [fedrig, "run", "--port", "0", *brief]
    subprocess.run(command, cwd=elsewhere, env={**os.environ, "FEDRIG_PROMETHEUS_PORT": "0"}, check=True)
    (run,) = elsewhere.glob("runs/*-demo")
    summary = summary_of(run)
    assert (summary["status"], summary["rounds_succeeded"], summary["workers"]) == ("finished", 1, 2)
    assert summary["enforcement"] == {"cpu": "cgroup", "link": "tc"}
