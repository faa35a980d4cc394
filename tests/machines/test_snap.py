"""Docker installed as a snap. The only docker on the path is a script."""

import json
import sys

import pytest

from fedrig import doctor
from fedrig.launch.common import Request
from fedrig.launch.compose import docker_problem
from fedrig.launch.containers import run_in_containers
from fedrig_core.errors import InputError
from tests.runs import SMALL

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="snaps are Linux's")
INFO = {"ServerVersion": "28.1", "NCPU": 4, "MemTotal": 8e9}
TRIAL = {
    "quota_cpus": 0.5,
    "shaping_problem": "",
    "sharing_problem": "",
    "delay_problem": "",
    "delay": "netem",
}
DOCKER = f"""#!/bin/sh
case "$*" in
    *DockerRootDir*) echo "$DOCKER_ROOT";;
    info*) echo '{json.dumps(INFO)}';;
    *no-new-privileges:true*) echo "exec /sbin/docker-init: operation not permitted" >&2; exit 255;;
    *fedrig_client.trial) echo '{json.dumps(TRIAL)}';;
esac
"""


@pytest.fixture(autouse=True)
def _snap(tmp_path, monkeypatch):
    (tmp_path / "docker").write_text(DOCKER)
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("DOCKER_ROOT", "/var/snap/docker/common/var-lib-docker")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.delenv("FEDRIG_NO_NEW_PRIVILEGES", raising=False)


def test_a_run_is_refused_with_both_mends_before_anything_is_built(tmp_path):
    with pytest.raises(InputError, match=r"is a snap.*XDG_CACHE_HOME=.*FEDRIG_NO_NEW_PRIVILEGES=false"):
        run_in_containers(Request("synthetic", SMALL, tmp_path / "run"), 0)
    assert not (tmp_path / "run").exists()


def test_each_mend_is_named_until_it_is_made(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FEDRIG_NO_NEW_PRIVILEGES", "false")
    monkeypatch.setenv("XDG_CACHE_HOME", "/tmp/outside-the-home")
    assert "Set XDG_CACHE_HOME=$HOME/cache, or" in docker_problem()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert docker_problem() is None
    doctor.examine()
    assert "ok Docker socket" in capsys.readouterr().out


def test_doctor_starts_the_quota_helper_with_the_runs_options(monkeypatch, capsys):
    monkeypatch.setenv("DOCKER_ROOT", "/mnt/moved")
    doctor.examine()
    (line,) = (line for line in capsys.readouterr().out.splitlines() if "Docker socket" in line)
    assert line.startswith("no ") and "FEDRIG_NO_NEW_PRIVILEGES=false" in line
