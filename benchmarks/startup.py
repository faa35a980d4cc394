"""Times what `make demo` spends outside its rounds, as a share of what the first release spends.

Both run in turn, with their images built and on the same Python environment.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.containers import summary_of
from benchmarks.release import RELEASE, extract_release
from benchmarks.report import Check, finish
from benchmarks.simulator_runs import ROOT, python_path
from fedrig.launch.compose import docker
from fedrig_core.record.events import RoundEnded, RunStarted
from fedrig_core.record.log import read_events

REPEATS = 3
MOST_RATIO = 2 / 3
ACCURACY_LEEWAY = 0.01  # measured round lengths change who is online later, and so the model


@dataclass(frozen=True)
class Demo:
    outside_s: float
    summary: dict[str, Any]


class Checkout:
    """Runs one version's own `make demo`, with an image of its own and its results in a scratch folder."""

    def __init__(self, code: Path, scratch: Path, name: str) -> None:
        self._code, self._bin, self._runs = code, scratch / name / "bin", scratch / name / "runs"
        self.image = f"fedrig:startup-{name}"
        self._variables = {**os.environ, "FEDRIG_IMAGE": self.image, "PYTHONPATH": python_path(code)}
        self._bin.mkdir(parents=True)
        for program, arguments in (("python", ""), ("fedrig", "-m fedrig")):
            script = f'#!/bin/sh\ncd "{self._bin.parent}" && exec "{sys.executable}" {arguments} "$@"\n'
            (self._bin / program).write_text(script, encoding="utf-8")
            (self._bin / program).chmod(0o755)

    def warm_up(self) -> None:
        """Builds the image, and has the disk's cache hold it."""
        short = "--set=rounds=1", "--set=round.deadline_s=none", "--set=population.scenario=U"
        command = self._bin / "fedrig", "run", "demo", *short, "--set=training.max_samples=10"
        subprocess.run(command, env=self._variables, check=True, stdout=subprocess.DEVNULL)

    def make_demo(self) -> Demo:
        began_s = time.monotonic()
        command = "make", "demo", f"BIN={self._bin}", "--assume-old=setup"
        subprocess.run(command, cwd=self._code, env=self._variables, check=True)
        whole_s, folder = time.monotonic() - began_s, max(self._runs.iterdir())
        marks_s = [each.wall_s for each in read_events(folder) if isinstance(each, RunStarted | RoundEnded)]
        return Demo(whole_s - (marks_s[-1] - marks_s[0]), summary_of(folder))


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        versions = Checkout(ROOT, scratch, "now"), Checkout(extract_release(scratch), scratch, "then")
        try:
            for version in versions:
                version.warm_up()
            now, then = zip(*([each.make_demo() for each in versions] for _ in range(REPEATS)), strict=True)
        finally:
            docker("rmi", "--no-prune", *(each.image for each in versions))
    ratio = statistics.median(each.outside_s for each in now) / statistics.median(
        each.outside_s for each in then
    )
    checks = [
        Check(
            "time outside the rounds, at the median, over the release's",
            ratio,
            "at most 2/3",
            ratio <= MOST_RATIO,
        )
    ]
    least_accuracy = min(each.summary["accuracy"] for each in then) - ACCURACY_LEEWAY
    for label, demos in (("now", now), (RELEASE, then)):
        accuracies = [each.summary["accuracy"] for each in demos]
        fidelities = [each.summary["fidelity"] for each in demos]
        errors = (f"{each['task_error_p50']:.2%} / {each['task_error_p95']:.2%}" for each in fidelities)
        checks += [
            Check(f"{label}: seconds outside", ", ".join(f"{each.outside_s:.1f}" for each in demos)),
            Check(
                f"{label}: accuracy",
                ", ".join(f"{each:.1%}" for each in accuracies),
                f"at least {least_accuracy:.1%}",
                min(accuracies) >= least_accuracy,
            ),
            Check(
                f"{label}: errors, p50 / p95",
                ", ".join(errors),
                "trustworthy",
                all(each["trustworthy"] for each in fidelities),
            ),
        ]
    finish(checks)


if __name__ == "__main__":
    main()
