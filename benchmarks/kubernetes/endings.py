"""The other ways in which a run on a cluster begins and ends, each with two workers."""

import json
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

from benchmarks.containers import summary_of
from benchmarks.kubernetes.two_nodes import TwoNodes, wait_for_round
from benchmarks.report import Check

SMALL = (
    "fleet.workers=2",
    "training.max_samples=30",
    "data.devices=40",
    "round.select=4",
    "round.min_select=1",
    "algorithm.name=scaffold",
)
U = "population.scenario=U"  # which a study names in its file
_STUDY = 'experiments = ["synthetic"]\ndesign = "grid"\nscenarios = ["U"]\nseeds = [1, 2]\n'


def endings(cluster: TwoNodes, scratch: Path) -> Iterator[Check]:
    for scenario in (_interrupted_and_resumed, _applied_by_hand, _swept):
        yield from scenario(cluster, scratch)
    left = cluster.left_behind()
    yield Check("other endings: objects left behind", len(left), "0", not left)


def _settings(*more: str) -> list[str]:
    return [f"--set={each}" for each in (*SMALL, *more)]


def _status(name: str, folder: Path, wanted: str) -> Check:
    status = summary_of(folder)["status"]
    return Check(name, status, wanted, status == wanted)


def _interrupted_and_resumed(cluster: TwoNodes, scratch: Path) -> Iterator[Check]:
    folder, config = scratch / "interrupted", cluster.user("interrupted")
    command = cluster.fedrig(
        "run",
        "synthetic",
        "--on=kubernetes",
        "--out",
        folder,
        "--resume",
        *_settings(U, "rounds=8"),
        KUBECONFIG=config,
    )
    with subprocess.Popen(command) as process:
        wait_for_round(1, folder, process)
        process.send_signal(signal.SIGINT)
    yield _status("after Ctrl-C", folder, "interrupted")
    with subprocess.Popen(command) as process:
        wait_for_round(4, folder, process)
        cluster.kubectl(
            "--namespace=interrupted",
            "delete",
            "pod",
            "--selector=app.kubernetes.io/component=server",
            "--wait=false",
        )
    yield _status("resumed, and the server's pod deleted", folder, "interrupted")
    subprocess.run(command, check=True)
    yield _status("resumed again", folder, "finished")


def _applied_by_hand(cluster: TwoNodes, scratch: Path) -> Iterator[Check]:
    """Under the strictest policy that Kubernetes ships, which paced links satisfy."""
    folder, config = scratch / "by-hand", cluster.user("restricted")
    cluster.kubectl("label", "namespace", "restricted", "pod-security.kubernetes.io/enforce=restricted")
    settings = _settings(U, "rounds=2", "fleet.link=pacing", "fleet.cpu=pacing")
    printing = cluster.fedrig(
        "kubernetes", "manifests", "synthetic", "--out", folder, *settings, KUBECONFIG=config
    )
    cluster.kubectl("apply", "--filename=-", given=subprocess.check_output(printing, text=True))
    subprocess.run(cluster.fedrig("kubernetes", "attach", folder, KUBECONFIG=config), check=True)
    yield _status("applied by hand, under the restricted policy", folder, "finished")


def _swept(cluster: TwoNodes, scratch: Path) -> Iterator[Check]:
    (study := scratch / "study.toml").write_text(_STUDY, encoding="utf-8")
    sweep = "sweep", study, "--on=kubernetes", "--out", scratch / "study", *_settings("rounds=2")
    subprocess.run(cluster.fedrig(*sweep, KUBECONFIG=cluster.user("sweep")), check=True)
    results = [json.loads(path.read_bytes())["status"] for path in (scratch / "study" / "results").iterdir()]
    yield Check("a sweep's runs that finished", results.count("finished"), "2", results == ["finished"] * 2)
