"""Checks that a profile predicts a board's task time, on a container held to a share of one CPU.

The profile is taken over SSH. A prediction is a simulated run that uses it. A measurement is a real run with
the stand-in as a board, timed by the server's clock, on sample counts that the profile never saw.

A second profile, taken at the end, shows how far the host's own speed has moved. No prediction uses it.
"""

import os
import subprocess
import tempfile
from contextlib import chdir
from pathlib import Path
from statistics import fmean

from benchmarks.report import Check, finish
from fedrig_core.devices.profiles import Normal, read_profiles
from fedrig_core.record.events import TaskEnded
from tests.boards.stand_in import docker, stand_in
from tests.runs import FEDRIG, events_of, free_port

QUOTA_CPUS, ROUNDS, TOLERANCE = 0.25, 5, 0.1
PROFILED_SAMPLES, SAMPLES = 96, (40, 250)  # 40 is one batch and a quarter: counting steps would be far out
EXPERIMENT = f"""
task = "digits"
model = "cnn"
rounds = {ROUNDS}
data = {{ devices = 1 }}
training = {{ batch_size = 32, epochs = 10, learning_rate = 0.02 }}
round = {{ window_s = 1 }}
"""
ON_THE_BOARD = "--set=fleet.boards=['pi']", "--set=fleet.boards_follow=[]"
EMULATED = "--set=population.profiles=profile.toml", "--set=population.uniform_class=pi"


def fedrig(*arguments: str) -> None:
    subprocess.run([*FEDRIG, *arguments], check=True, timeout=1200)


def profiled_step_ms(file_name: str) -> Normal:
    fedrig("profile", "--boards", "boards.toml", f"--out={file_name}")
    return read_profiles(Path(file_name)).classes["pi"].step_ms["digits"]


def mean_times_s(samples: int, name: str, *options: str) -> tuple[float, float]:
    """Of a task, and of its training. Without the first round, in which a worker warms up."""
    out = Path(f"{name}-{samples}")
    fedrig(
        "run",
        "experiment.toml",
        f"--set=training.max_samples={samples}",
        "--port=0",
        f"--out={out}",
        *options,
    )
    tasks = events_of(out, TaskEnded)
    assert [(task.outcome, task.samples) for task in tasks] == [("accepted", samples)] * ROUNDS
    return fmean(task.elapsed_s for task in tasks[1:]), fmean(task.measured.training_s for task in tasks[1:])


def main() -> None:
    checks = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        chdir(scratch),
        stand_in(Path(scratch, "stand-in")) as board,
    ):
        os.environ |= board.environment | {"FEDRIG_AUTHORITY": str(Path(scratch, "authority"))}
        address = f"{board.gateway}:{free_port()}"
        Path("boards.toml").write_text(f'server = "{address}"\n[boards.pi]\nhost = "stand-in"')
        Path("experiment.toml").write_text(EXPERIMENT)
        profiled = f"--set=training.max_samples={PROFILED_SAMPLES}"
        fedrig("pi", "setup", "boards.toml", "experiment.toml", *ON_THE_BOARD, profiled)
        docker("update", "--cpu-period=100000", f"--cpu-quota={round(QUOTA_CPUS * 100_000)}", board.container)
        step = profiled_step_ms("profile.toml")
        checks.append(Check(f"a step at {QUOTA_CPUS:.0%} of a CPU, ms", f"{step.mean:g} ± {step.sd:g}"))
        for samples in SAMPLES:
            predicted_s, predicted_training_s = mean_times_s(
                samples, "simulated", "--on=sim", "--set=fleet.timing_only=true", *EMULATED
            )
            measured_s, training_s = mean_times_s(
                samples, "real", "--on=local", f"--listen={address}", *ON_THE_BOARD
            )
            error = predicted_s / measured_s - 1
            checks += [
                Check(f"{samples} samples: predicted task, s", predicted_s),
                Check(f"{samples} samples: measured task, s", measured_s),
                Check(f"{samples} samples: error", error, f"within {TOLERANCE}", abs(error) <= TOLERANCE),
                Check(
                    f"{samples} samples: error of the training alone", predicted_training_s / training_s - 1
                ),
            ]
        drift = profiled_step_ms("again.toml").mean / step.mean - 1
        checks.append(Check("the step in a second profile, against the first", drift))
    finish(checks)


if __name__ == "__main__":
    main()
