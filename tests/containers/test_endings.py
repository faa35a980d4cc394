"""Missing parts, bad input and Ctrl-C, on containers."""

import signal
import subprocess

import pytest

from fedrig_core.record.events import RoundEnded
from tests.runs import FEDRIG, SMALL, events_of, summary_of, wait_for

pytestmark = pytest.mark.docker


def leftovers():
    kinds = ("ps", "--all"), ("network", "ls"), ("volume", "ls")
    return [subprocess.check_output(["docker", *kind, "--quiet"], text=True).split() for kind in kinds]


def test_without_the_socket_and_net_admin_it_paces_and_says_so(clone, image):
    compose_file = clone.folder / "compose.yaml"
    compose_file.write_text(compose_file.read_text().replace("  cap_add: [NET_ADMIN, SYS_NICE]\n", ""))
    variables = {"FEDRIG_DOCKER_SOCKET": "/dev/null", "FEDRIG_WORKERS": "2", "FEDRIG_STAY": "false"}
    shown = clone.compose(
        "up",
        "--no-build",
        "--exit-code-from",
        "server",
        FEDRIG_SET=" ".join((*SMALL, "rounds=1")),
        **variables,
    ).stdout
    (run,) = clone.folder.glob("runs/*/")
    assert (summary_of(run)["status"], summary_of(run)["enforcement"]) == (
        "finished",
        {"cpu": "pacing", "link": "pacing"},
    )
    assert "not shaped by tc: tc says: RTNETLINK answers: Operation not permitted" in shown
    assert "not throttled by cgroups: the quota helper says that the Docker socket does not work" in shown


def test_bad_input_ends_the_server_once(clone, image):
    (clone.folder / "mine.toml").write_text('task = "digits"\nround.selct = 2\n')
    clone.compose("up", "--detach", "--no-build", "--no-deps", "server", FEDRIG_EXPERIMENT="mine.toml")
    (server,) = clone.containers("server")
    assert subprocess.check_output(["docker", "wait", server], text=True).strip() == "2"
    state = subprocess.check_output(
        ["docker", "inspect", "--format", "{{.State.Status}} {{.RestartCount}}", server], text=True
    )
    assert state.split() == ["exited", "0"]
    (line,) = clone.compose("logs", "--no-log-prefix", "server").stdout.splitlines()
    assert line.startswith("Error: mine.toml: ")
    assert "Did you mean 'select'?" in line
    assert list(clone.folder.glob("runs/*/")) == []


def test_ctrl_c_keeps_the_results_and_leaves_nothing_behind(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDRIG_PROMETHEUS_PORT", "0")
    before, settings = leftovers(), [f"--set={each}" for each in (*SMALL, "rounds=9999", "fleet.workers=2")]
    command = [*FEDRIG, "run", "synthetic", "--port", "0", "--out", tmp_path / "my run", *settings]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        wait_for(lambda: run.poll() is not None or events_of(tmp_path / "my run", RoundEnded), 500)
        run.send_signal(signal.SIGINT)
        assert (run.stderr.read(), run.wait()) == ("", 130)
    summary = summary_of(tmp_path / "my run")
    assert (summary["status"], summary["rounds_succeeded"] > 0) == ("interrupted", True)
    assert (tmp_path / "my run" / "model.safetensors").is_file()
    assert leftovers() == before


def test_a_server_in_a_new_container_resumes_the_unfinished_run(clone, image):
    clone.environment |= {"FEDRIG_EXPERIMENT": "synthetic", "FEDRIG_SET": " ".join(SMALL)}

    def start():
        clone.compose("up", "--detach", "--no-build", "--no-deps", "--force-recreate", "server")
        return wait_for(lambda: "Waiting for" in (shown := clone.compose("logs", "server").stdout) and shown)

    assert "Resuming" not in start()
    (run,) = clone.folder.glob("runs/*/")
    assert f"Resuming runs/{run.name}" in start()
    assert list(clone.folder.glob("runs/*/")) == [run]


def test_doctor_tries_the_limits_in_a_container(image):
    shown = subprocess.check_output([*FEDRIG, "doctor"], text=True)
    assert all(f"ok {subject} " in shown for subject in ("CPU quotas", "link rates", "Docker socket"))
