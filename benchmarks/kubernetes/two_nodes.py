"""Starts the two-node cluster, and runs kubectl and fedrig against it."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs
import yaml

from fedrig.launch.compose import IMAGE, build_image

ROOT = Path(__file__).resolve().parents[2]
_SCRIPT = ROOT / "deploy" / "offline" / "cluster.sh"
_KINDS = "pods,statefulsets,controllerrevisions,services,secrets,serviceaccounts,roles,rolebindings"
_PROGRAMS = ("micromamba", "gcc", "openssl", "ip", "iptables", "containerd", "runc")


def why_no_cluster() -> str | None:
    if sys.platform != "linux" or os.geteuid() != 0 or not Path("/sys/fs/cgroup/cpu").is_dir():
        return "the two-node cluster needs root, on Linux with cgroup v1"
    missing = [name for name in _PROGRAMS if shutil.which(name) is None]
    return f"the two-node cluster needs {', '.join(missing)}" if missing else None


class TwoNodes:
    """Only commands that `command` wraps can reach the cluster, which has a network of its own."""

    def __init__(self, work: Path, scratch: Path) -> None:
        self._work, self._scratch = work, scratch
        self.admin_config = work / "state" / "pki" / "admin.conf"

    def script(self, action: str, *arguments: str) -> None:
        subprocess.run([_SCRIPT, action, self._work, *arguments], check=True, stdout=subprocess.DEVNULL)

    def command(self, *words: object, **variables: object) -> list[str]:
        settings = (f"{name}={value}" for name, value in variables.items())
        return [str(_SCRIPT), "run", str(self._work), "env", *settings, *map(str, words)]

    def fedrig(self, *arguments: object, **variables: object) -> list[str]:
        return self.command(sys.executable, "-m", "fedrig", *arguments, **variables)

    def kubectl(self, *arguments: str, given: str | None = None) -> str:
        return subprocess.check_output(self.command("kubectl", *arguments), input=given, text=True)

    def http_get(self, url: str) -> str:
        code = "import sys, httpx; print(httpx.get(sys.argv[1], trust_env=False).raise_for_status().text)"
        return subprocess.check_output(self.command(sys.executable, "-c", code, url), text=True)

    def user(self, namespace: str, has_rights: bool = True) -> Path:
        """Makes a namespace, and returns a kubeconfig for someone who has only fedrig's role there."""
        self.kubectl("create", "namespace", namespace)
        there = "--namespace", namespace
        self.kubectl(*there, "create", "serviceaccount", "user")
        if has_rights:
            self.kubectl(*there, "apply", "--filename", str(ROOT / "deploy/kubernetes/user-role.yaml"))
            binding = "fedrig-user", "--role=fedrig-user", f"--serviceaccount={namespace}:user"
            self.kubectl(*there, "create", "rolebinding", *binding)
        config = yaml.safe_load(self.admin_config.read_bytes())
        config["users"][0]["user"]["token"] = self.kubectl(*there, "create", "token", "user").strip()
        config["contexts"][0]["context"]["namespace"] = namespace
        (path := self._scratch / f"{namespace}.conf").write_text(yaml.safe_dump(config), encoding="utf-8")
        return path

    def objects(self, kinds: str = _KINDS) -> list[dict[str, Any]]:
        """Returns what fedrig has put on the cluster."""
        ours = "--selector", "app.kubernetes.io/name=fedrig"
        return json.loads(self.kubectl("get", kinds, "--all-namespaces", *ours, "--output", "json"))["items"]

    def nodes_by_pod(self) -> dict[str, str]:
        return {pod["metadata"]["name"]: pod["spec"].get("nodeName") for pod in self.objects("pods")}

    def left_behind(self) -> list[str]:
        time.sleep(1)  # Kubernetes itself removes a StatefulSet's revisions
        return [f"{each['kind']} {each['metadata']['name']}" for each in self.objects()]


@contextmanager
def two_nodes() -> Iterator[TwoNodes]:
    """Gives a cluster whose nodes have the image of this checkout. Its programs stay for next time."""
    build_image()
    work = platformdirs.user_cache_path("fedrig", ensure_exists=True) / "cluster"
    with tempfile.TemporaryDirectory(prefix="fedrig-") as scratch:
        cluster = TwoNodes(work, Path(scratch))
        cluster.script("down")  # what a killed run has left
        try:
            cluster.script("up")
            cluster.script("import", IMAGE)
            yield cluster
        finally:
            cluster.script("down")


def wait_until(holds: Callable[[], object], process: subprocess.Popen[Any]) -> None:
    while not holds():
        if process.poll() is not None:
            raise RuntimeError(f"The run has ended too soon, with status {process.returncode}.")
        time.sleep(0.2)


def wait_for_round(number: int, folder: Path, process: subprocess.Popen[Any]) -> None:
    log = folder / "events.jsonl"  # which a resumed run first cuts short, so it is read whole each time
    wait_until(lambda: log.exists() and log.read_bytes().count(b'"round_ended"') >= number, process)
