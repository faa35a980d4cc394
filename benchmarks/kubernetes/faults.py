"""SCAFFOLD on Synthetic over two nodes: undisturbed, with a pod deleted, and with a node killed."""

import json
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import yaml

from benchmarks.containers import fedrig_command
from benchmarks.kubernetes.two_nodes import ROOT, TwoNodes, wait_for_round
from benchmarks.report import Check
from fedrig.compare import compare_runs
from fedrig.launch.compose import docker
from fedrig_core.record.events import WorkersSampled
from fedrig_core.record.log import read_events

ROUNDS, WORKERS = 30, 8
# So few devices that each is selected several times, and its state has to follow it from node to node.
SETTINGS = (
    *("algorithm.name=scaffold", f"rounds={ROUNDS}", f"fleet.workers={WORKERS}"),
    *("data.devices=200", "round.select=20", "round.min_select=5"),
)
MOST_WEIGHT_DIFFERENCE = 1e-5  # the image's PyTorch may round otherwise than this machine's
Fault = Callable[[TwoNodes, dict[str, str]], None]


def delete_a_pod(cluster: TwoNodes, nodes: dict[str, str]) -> None:
    cluster.kubectl(
        "delete", "pod", next(pod for pod in nodes if "worker" in pod), "--namespace=campaign", "--wait=false"
    )


def kill_the_other_node(cluster: TwoNodes, nodes: dict[str, str]) -> None:
    (home,) = (node for pod, node in nodes.items() if pod.endswith("server"))
    cluster.script("kill", ({*nodes.values()} - {home}).pop())


def campaign(cluster: TwoNodes, scratch: Path) -> Iterator[Check]:
    config = cluster.user("campaign")
    faults: dict[str, Fault | None] = {
        "undisturbed": None,
        "pod deleted": delete_a_pod,
        "node killed": kill_the_other_node,
    }
    for name, fault in faults.items():
        folder, settings = scratch / name.replace(" ", "-"), (f"--set={each}" for each in SETTINGS)
        command = cluster.fedrig(
            "run", "synthetic", "--on=kubernetes", "--out", folder, *settings, KUBECONFIG=config
        )
        with subprocess.Popen(command) as process:
            wait_for_round(ROUNDS // 2, folder, process)
            nodes, volumes = cluster.nodes_by_pod(), _kinds_of_volume(cluster)
            if fault is None:
                yield _prometheus_finds_the_server(cluster, scratch)
            else:
                fault(cluster, nodes)
        if process.returncode:
            sys.exit(f"The run ended with status {process.returncode}.")
        used = len({node for pod, node in nodes.items() if "worker" in pod})
        yield Check(f"{name}: nodes with workers", used, "2", used == 2)
        yield Check(
            f"{name}: volumes",
            ", ".join(sorted(volumes)),
            "none shared",
            volumes <= {"emptyDir", "secret", "projected"},
        )
        yield from (Check(f"{name}: {what}", *rest) for what, *rest in _figures(folder, fault is not None))
        left = cluster.left_behind()
        yield Check(f"{name}: objects left behind", len(left), "0", not left)


def _figures(folder: Path, has_fault: bool) -> Iterator[tuple]:
    summary, replay = json.loads((folder / "summary.json").read_bytes()), folder.with_suffix(".replay")
    command = fedrig_command(str(folder / "experiment.toml"), replay, (), "--on=sim", f"--replay={folder}")
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    found, fidelity = compare_runs(folder, replay), summary["fidelity"]
    errors = f"{fidelity['task_time_error_p50']:.2%} / {fidelity['task_time_error_p95']:.2%}"
    yield "task time error, p50 / p95", errors, "trustworthy", fidelity["trustworthy"] is True
    yield (
        "limits",
        str(summary["enforcement"]),
        "the kernel's",
        summary["enforcement"] == {"cpu": "cgroup", "link": "tc"},
    )
    yield (
        "outcomes that agree with the replay",
        f"{found['outcome_agreement']:.1%} of {found['matched_tasks']}",
    )
    difference = found["largest_weight_difference"]
    yield (
        "largest difference from its weights",
        difference,
        f"< {MOST_WEIGHT_DIFFERENCE}",
        difference < MOST_WEIGHT_DIFFERENCE,
    )
    lost = sum("is lost" in text for text in summary["warnings"])
    yield "workers lost", lost, "some" if has_fault else "0", bool(lost) == has_fault
    yield (
        "workers at the end",
        [each for each in read_events(folder) if isinstance(each, WorkersSampled)][-1].attached,
    )
    yield "wall seconds", round(summary["wall_time_s"])


def _kinds_of_volume(cluster: TwoNodes) -> set[str]:
    return {key for pod in cluster.objects("pods") for volume in pod["spec"]["volumes"] for key in volume} - {
        "name"
    }


def _prometheus_finds_the_server(cluster: TwoNodes, scratch: Path) -> Check:
    """Runs Prometheus with the shipped job, beside the control plane."""
    image = yaml.safe_load((ROOT / "compose.yaml").read_bytes())["services"]["prometheus"]["image"]
    name, program = f"fedrig-{uuid.uuid4().hex[:8]}", scratch / "prometheus"
    docker("create", "--name", name, image.partition(":-")[2].rstrip("}")).check_returncode()
    docker("cp", "--follow-link", f"{name}:/bin/prometheus", str(program))
    docker("rm", "--volumes", name)
    settings = yaml.safe_load((ROOT / "deploy/kubernetes/prometheus.yml").read_bytes())
    settings["scrape_configs"][0]["kubernetes_sd_configs"][0]["kubeconfig_file"] = str(cluster.admin_config)
    (scratch / "prometheus.yml").write_text(yaml.safe_dump(settings), encoding="utf-8")
    flags = (
        f"--config.file={scratch}/prometheus.yml",
        f"--storage.tsdb.path={scratch}/series",
        "--log.level=error",
    )
    with subprocess.Popen(cluster.command(program, *flags, "--web.listen-address=127.0.0.1:9090")) as process:
        try:
            time.sleep(12)  # it looks for new targets every five seconds
            answer = json.loads(cluster.http_get("http://127.0.0.1:9090/api/v1/query?query=fedrig_workers"))
        finally:
            process.terminate()
    seen = [int(each["value"][1]) for each in answer["data"]["result"]]
    return Check("workers that Prometheus sees", str(seen), f"[{WORKERS}]", seen == [WORKERS])
