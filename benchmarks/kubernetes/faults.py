"""SCAFFOLD on Synthetic over two nodes: undisturbed, with a pod deleted, and with a node killed.

The learning rate is lowered because the preset's can amplify rounding. In 9 of 30 pairs of simulations that
differed only in how they round, the weights ended between 1e-5 and 4e-3 apart.
"""

import json
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import yaml

from benchmarks.containers import check_succeeded, fedrig_command, summary_of
from benchmarks.kubernetes.two_nodes import ROOT, TwoNodes, wait_for_round
from benchmarks.report import Check
from fedrig.compare import compare_runs
from fedrig_core.record.events import WorkersSampled
from fedrig_core.record.log import read_events

ROUNDS, WORKERS = 40, 8
# So few devices that each is selected several times, and its state has to follow it from node to node.
SETTINGS = (
    *("algorithm.name=scaffold", f"rounds={ROUNDS}", f"fleet.workers={WORKERS}"),
    *("data.devices=500", "round.select=20", "round.update_fraction=0.5"),
    "training.learning_rate=0.001",  # at the preset's, rounding alone can grow to 4e-3 in these rounds
)
# A task that is due within a percent or two of the deadline may fall on its other side in the replay, which
# changes the model. Few tasks come near this one. A further run, with the preset's, shows how often that is.
LONG_DEADLINE = "round.deadline_s=120"
MOST_WEIGHT_DIFFERENCE = 1e-6  # the image's PyTorch may round otherwise than this machine's
_OWN_VOLUMES = {"emptyDir", "secret", "projected"}
Halfway = Callable[[TwoNodes, Path], Check | None]


def campaign(cluster: TwoNodes, scratch: Path) -> Iterator[Check]:
    config = cluster.user("campaign")
    runs: tuple[tuple[str, Halfway | None, bool], ...] = (
        ("undisturbed", _ask_prometheus, False),
        ("preset's deadline", None, False),
        ("pod deleted", _delete_a_pod, True),
        ("node killed", _kill_the_other_node, True),
    )
    for number, (name, halfway, loses_workers) in enumerate(runs):
        folder, settings = scratch / str(number), (*SETTINGS, *[LONG_DEADLINE] * (halfway is not None))
        arguments = (
            "run",
            "synthetic",
            "--on=kubernetes",
            "--out",
            folder,
            *(f"--set={each}" for each in settings),
        )
        with subprocess.Popen(cluster.fedrig(*arguments, KUBECONFIG=config)) as process:
            wait_for_round(ROUNDS // 2, folder, process)
            checks = [*_placement(cluster), halfway and halfway(cluster, scratch)]
        check_succeeded(process)
        left = cluster.left_behind()
        checks += _timing_and_workers(folder, loses_workers)
        checks += _beside_the_replay(folder, must_agree=halfway is not None)
        checks.append(Check("objects left behind", len(left), "0", not left))
        yield from (replace(each, name=f"{name}: {each.name}") for each in checks if each)


def _delete_a_pod(cluster: TwoNodes, scratch: Path) -> None:
    pod = next(pod for pod in cluster.nodes_by_pod() if "worker" in pod)
    cluster.kubectl("--namespace=campaign", "delete", "pod", pod, "--wait=false")


def _kill_the_other_node(cluster: TwoNodes, scratch: Path) -> None:
    nodes = cluster.nodes_by_pod()
    (other,) = {*nodes.values()} - {node for pod, node in nodes.items() if pod.endswith("server")}
    cluster.script("kill", other)


def _placement(cluster: TwoNodes) -> Iterator[Check]:
    pods = cluster.objects("pods")
    used = len({pod["spec"]["nodeName"] for pod in pods if "worker" in pod["metadata"]["name"]})
    yield Check("nodes with workers", used, "2", used == 2)
    kinds = {key for pod in pods for volume in pod["spec"]["volumes"] for key in volume} - {"name"}
    yield Check("kinds of volume", ", ".join(sorted(kinds)), "none shared", kinds <= _OWN_VOLUMES)


def _timing_and_workers(folder: Path, loses_workers: bool) -> Iterator[Check]:
    summary = summary_of(folder)
    fidelity, limits = summary["fidelity"], "{cpu}, {link}".format(**summary["enforcement"])
    errors = f"{fidelity['task_error_p50']:.2%} / {fidelity['task_error_p95']:.2%}"
    yield Check("tasks' error, p50 / p95", errors, "trustworthy", fidelity["trustworthy"] is True)
    yield Check("limits", limits, "cgroup, tc", limits == "cgroup, tc")
    yield Check(
        "rounds that succeeded",
        summary["rounds_succeeded"],
        str(ROUNDS),
        summary["rounds_succeeded"] == ROUNDS,
    )
    lost = sum(" is lost." in text for text in summary["warnings"])
    yield Check("workers lost", lost, "some" if loses_workers else "0", bool(lost) == loses_workers)
    counts = [each.attached for each in read_events(folder) if isinstance(each, WorkersSampled)]
    yield Check("workers at the end", counts[-1], str(WORKERS), counts[-1] == WORKERS)
    yield Check("wall seconds", round(summary["wall_time_s"]))


def _beside_the_replay(folder: Path, must_agree: bool) -> Iterator[Check]:
    replay = folder.with_suffix(".replay")
    command = fedrig_command(str(folder / "experiment.toml"), replay, (), "--on=sim", f"--replay={folder}")
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    found = compare_runs(folder, replay)
    differing, difference = sum(found["disagreements"].values()), found["largest_weight_difference"]
    yield Check("outcomes that differ in the replay", f"{differing} of {found['matched_tasks']}")
    target = (f"< {MOST_WEIGHT_DIFFERENCE}", difference < MOST_WEIGHT_DIFFERENCE) if must_agree else ()
    yield Check("largest difference from its weights", difference, *target)


def _ask_prometheus(cluster: TwoNodes, scratch: Path) -> Check:
    """Runs Prometheus with the shipped job, beside the control plane. Debian's build cannot read that job."""
    settings = yaml.safe_load((ROOT / "deploy/kubernetes/prometheus.yml").read_bytes())
    settings["scrape_configs"][0]["kubernetes_sd_configs"][0]["kubeconfig_file"] = str(cluster.admin_config)
    (scratch / "prometheus.yml").write_text(yaml.safe_dump(settings), encoding="utf-8")
    flags = (
        f"--config.file={scratch}/prometheus.yml",
        f"--storage.tsdb.path={scratch}/series",
        "--log.level=error",
    )
    with subprocess.Popen(
        cluster.command("prometheus", *flags, "--web.listen-address=127.0.0.1:9090")
    ) as process:
        try:
            time.sleep(12)  # it looks for new targets every five seconds
            answer = json.loads(cluster.http_get("http://127.0.0.1:9090/api/v1/query?query=fedrig_workers"))
        finally:
            process.terminate()
    seen = [int(each["value"][1]) for each in answer["data"]["result"]]
    return Check("workers that Prometheus sees", str(seen), f"[{WORKERS}]", seen == [WORKERS])
