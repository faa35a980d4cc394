"""Starts the lanes' containers, has them run trials, and removes them."""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import platformdirs
from pydantic import TypeAdapter

from benchmarks.lanes.trials import TIMINGS_FILE, TRIALS_FILE, Timing, Trial
from fedrig.launch.compose import ComposeProject, stage

_HERE = Path(__file__).parent


def measure(trials: Sequence[Trial], lanes: int) -> list[Timing]:
    """Returns each trial's timing. Trials start in their order, as far as there is room for them."""
    began_s = time.monotonic()
    print(f"Running {len(trials)} trials on {lanes} lanes.", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=platformdirs.user_cache_path("fedrig", ensure_exists=True)) as name:
        folder = Path(name)
        stage(folder)
        shutil.copytree(_HERE, folder / "benchmarks" / "lanes")
        (folder / "runs" / TRIALS_FILE).write_bytes(TypeAdapter(list[Trial]).dump_json(list(trials)))
        variables = {"FEDRIG_WORKERS": str(lanes), "FEDRIG_PORT": "0", "FEDRIG_RUNS": "./runs"}
        project = ComposeProject(folder, variables, "benchmarks/lanes/compose.yaml")
        try:
            project.call("build", "server")
            project.call("up", "--detach", "--no-deps", "server", "worker")
            server = project.call("ps", "--all", "--quiet", "server")
            subprocess.run(["docker", "logs", "--follow", server], stdout=sys.stderr, check=True)
            if not (timings := folder / "runs" / TIMINGS_FILE).exists():
                sys.exit(
                    f"The trials failed. The workers said:\n{project.call('logs', '--tail', '5', 'worker')}"
                )
        finally:
            project.call("down", "--volumes", "--timeout", "0")
        print(f"That took {time.monotonic() - began_s:.0f} s in all.", file=sys.stderr)
        return TypeAdapter(list[Timing]).validate_json(timings.read_bytes())
