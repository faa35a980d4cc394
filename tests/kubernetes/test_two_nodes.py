"""One short run on a real two-node cluster, and the ways in which a cluster refuses one."""

import json
import os
import signal
import subprocess

import pytest

from benchmarks.kubernetes.two_nodes import two_nodes, wait_until, why_no_cluster
from fedrig.launch.compose import docker_problem
from fedrig_core.record.events import TaskEnded
from fedrig_core.record.log import read_events
from tests.runs import summary_of

pytestmark = [pytest.mark.docker, pytest.mark.timeout(900)]
# Slow enough for quotas, which a kubelet may take two seconds to apply.
SHORT = (
    *("rounds=1", "data.devices=2", "round.select=2", "round.min_select=1", "round.window_s=0.1"),
    *("population.scenario=DH", "population.mix={m = 1.0}", "training.max_samples=180", "fleet.speed=1"),
    "algorithm.name=scaffold",
)


@pytest.fixture(scope="module")
def cluster():
    if problem := docker_problem() or why_no_cluster():
        (pytest.fail if os.environ.get("FEDRIG_TESTS_NEED_DOCKER") else pytest.skip)(problem)
    with two_nodes() as started:
        yield started


def run_command(cluster, folder, config, *overrides, **variables):
    settings = (f"--set={each}" for each in (*SHORT, *overrides))
    arguments = "run", "demo", "--on=kubernetes", "--out", folder, *settings
    return cluster.fedrig(*arguments, KUBECONFIG=config, **variables)


def test_a_run_outlives_its_terminal_and_its_results_come_home(cluster, tmp_path):
    folder, config = tmp_path / "my run", cluster.user("short")
    with subprocess.Popen(run_command(cluster, folder, config)) as terminal:
        try:
            wait_until((folder / "events.jsonl").exists, terminal)
            assert "<html" in cluster.http_get("http://127.0.0.1:8780")
            assert "fedrig_workers" in cluster.http_get("http://127.0.0.1:8780/metrics")
            assert len({node for pod, node in cluster.nodes_by_pod().items() if "worker" in pod}) == 2
        finally:
            terminal.send_signal(signal.SIGTERM)
    assert not (folder / "summary.json").exists()

    subprocess.run(cluster.fedrig("kubernetes", "attach", folder, KUBECONFIG=config), check=True)

    summary = summary_of(folder)
    assert (summary["status"], summary["enforcement"]) == ("finished", {"cpu": "cgroup", "link": "tc"})
    tasks = [each for each in read_events(folder) if isinstance(each, TaskEnded)]
    assert [each.outcome for each in tasks] == ["accepted"] * 2
    assert all(0 < each.cpu.quota_percent < 100 and each.cpu.throttled_wall_s > 0 for each in tasks)
    files = {"events.jsonl", "experiment.toml", "model.safetensors", "report.html", "summary.json"}
    assert {path.name for path in folder.iterdir()} == files
    assert cluster.left_behind() == []


@pytest.mark.parametrize(
    ("cause", "said"),
    [
        ("rights", "you may not create pods"),
        ("policy", "forbids NET_ADMIN"),
        ("image", "cannot pull the image 'localhost/absent:1'"),
        ("cores", "too few free cores"),
        ("quota", "leaves too few cores"),
    ],
)
def test_a_refusal_is_one_message_and_leaves_nothing(cluster, tmp_path, cause, said):
    config = cluster.user(cause, has_rights=cause != "rights")
    overrides, variables = [], {"FEDRIG_KUBERNETES_PATIENCE_S": 1}
    if cause == "policy":
        cluster.kubectl("label", "namespace", cause, "pod-security.kubernetes.io/enforce=baseline")
    elif cause == "image":
        variables["FEDRIG_IMAGE"] = "localhost/absent:1"
    elif cause == "cores":
        nodes = json.loads(cluster.kubectl("get", "nodes", "--output=json"))["items"]
        cores = sum(int(node["status"]["capacity"]["cpu"]) for node in nodes)
        overrides = [f"data.devices={cores}", f"fleet.workers={cores}", f"fleet.cores={cores}"]
    elif cause == "quota":
        cluster.kubectl("--namespace", cause, "create", "quota", "small", "--hard=requests.cpu=650m")
    command = run_command(cluster, tmp_path / "run", config, *overrides, **variables)

    done = subprocess.run(command, capture_output=True, text=True, check=False)

    (line,) = done.stderr.splitlines()
    assert said in line and done.returncode == 2
    assert cluster.left_behind() == [] and not (tmp_path / "run").exists()
