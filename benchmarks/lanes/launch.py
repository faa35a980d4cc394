"""Starts the lanes, has them run trials, and removes them.

They are containers. With FEDRIG_LANES=namespaces they are network namespaces, which takes Linux and root.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import platformdirs
from pydantic import TypeAdapter

from benchmarks.containers import run_on_containers
from benchmarks.lanes.trials import TIMINGS_FILE, TRIALS_FILE, Timing, Trial
from benchmarks.report import Check
from fedrig.launch.compose import ComposeProject, docker, stage

KIND = os.environ.get("FEDRIG_LANES") or "containers"
KIND_CHECK = Check("the workers ran in", KIND)
IN_NAMESPACES = "unshare", "--net", sys.executable, "-m", "benchmarks.lanes.namespaces"
_HERE = Path(__file__).parent


def measure(trials: Sequence[Trial], lanes: int) -> list[Timing]:
    """Returns each trial's timing. Trials start in their order, as far as there is room for them."""
    if (run := {"containers": _on_containers, "namespaces": _in_namespaces}.get(KIND)) is None:
        sys.exit(f"FEDRIG_LANES must be containers or namespaces, and not {KIND}.")
    began_s = time.monotonic()
    print(f"Running {len(trials)} trials on {lanes} lanes, which are {KIND}.", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=platformdirs.user_cache_path("fedrig", ensure_exists=True)) as name:
        folder = Path(name)
        stage(folder)
        shutil.copytree(_HERE, folder / "benchmarks" / "lanes")
        (folder / "benchmarks" / "__init__.py").touch()
        (folder / "runs" / TRIALS_FILE).write_bytes(TypeAdapter(list[Trial]).dump_json(list(trials)))
        run(folder, lanes)
        print(f"That took {time.monotonic() - began_s:.0f} s in all.", file=sys.stderr)
        return TypeAdapter(list[Timing]).validate_json((folder / "runs" / TIMINGS_FILE).read_bytes())


def run_live(experiment: str, folder: Path, *overrides: str) -> None:
    """Runs a whole experiment on eight ordinary workers, which are of the same kind as the lanes."""
    if KIND == "namespaces":
        settings = (f"--set={each}" for each in overrides)
        subprocess.run([*IN_NAMESPACES, "8", experiment, "--out", folder, *settings], check=True)
    else:
        run_on_containers(experiment, folder, *overrides)


def _on_containers(folder: Path, lanes: int) -> None:
    variables = {"FEDRIG_WORKERS": str(lanes), "FEDRIG_PORT": "0", "FEDRIG_RUNS": "./runs"}
    project = ComposeProject(folder, variables, "benchmarks/lanes/compose.yaml")
    try:
        project.call("build", "server")
        project.call("up", "--detach", "--no-deps", "server", "worker")
        server = project.call("ps", "--all", "--quiet", "server")
        subprocess.run(["docker", "logs", "--follow", server], stdout=sys.stderr, check=True)
        if not (folder / "runs" / TIMINGS_FILE).exists():
            sys.exit(f"The trials failed. The workers said:\n{project.call('logs', '--tail', '5', 'worker')}")
    finally:
        # One at a time, since Docker Engine 20.10 has hung for good while Compose stopped 24 at once.
        for container in project.call("ps", "--all", "--quiet").split():
            docker("rm", "--force", container)
        project.call("down", "--volumes", "--timeout", "0")


def _in_namespaces(folder: Path, lanes: int) -> None:
    if subprocess.run([*IN_NAMESPACES, str(lanes)], cwd=folder, stdout=sys.stderr, check=False).returncode:
        sys.exit("The trials failed.")
