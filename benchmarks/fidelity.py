"""Are the limits true? The demo on live containers, then a run of long transfers that outages interrupt."""

import tempfile
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

import numpy as np

from benchmarks.containers import Run, run_on_containers
from benchmarks.report import Check, finish
from fedrig_core.record.events import CohortSelected, RoundEnded
from fedrig_core.record.fidelity import MIN_PHASE_WALL_S

FLAPPING_TRACE = """format = 1
traces = 8
period_s = 3600
online_share = 0.8
session_median_s = 6
session_p90_s = 12
"""


def percentiles(name: str, errors: list[float], p50_limit: float, p95_limit: float) -> Iterator[Check]:
    for percentile, limit in ((50, p50_limit), (95, p95_limit)):
        value = float(np.percentile(errors, percentile))
        yield Check(
            f"{name}, p{percentile} of {len(errors)}", f"{value:.2%}", f"≤ {limit:.0%}", value <= limit
        )


def phase_errors(run: Run) -> dict[str, list[float]]:
    errors: dict[str, list[float]] = {"training": [], "transfer": [], "transfer across an outage": []}
    for task in run.tasks:
        finished = {None: 3, "upload": 2, "training": 1, "download": 0}[task.stopped_in]
        ends_s = [0.0, *accumulate(task.measured.in_order)]
        offline_s = [0.0, *accumulate(returns - leaves for leaves, returns in task.outages)]
        cuts_s = [leaves - before for (leaves, _), before in zip(task.outages, offline_s, strict=False)]
        for phase in range(finished):
            intended_s, measured_s = task.intended.in_order[phase], task.measured.in_order[phase]
            if intended_s / task.speed >= MIN_PHASE_WALL_S:
                was_cut = any(ends_s[phase] < cut_s < ends_s[phase + 1] for cut_s in cuts_s)
                kind = "training" if phase == 1 else "transfer across an outage" if was_cut else "transfer"
                errors[kind].append(abs(measured_s / intended_s - 1))
    return errors


def closing_delays_s(run: Run) -> list[float]:
    """How far from its deadline, on the wall, each round closed that had to wait for it."""
    waited = {task.round for task in run.tasks if task.stopped_in}
    due_s = {e.round: e.time_s + e.deadline_s for e in run.events if isinstance(e, CohortSelected)}
    ends = [e for e in run.events if isinstance(e, RoundEnded) and e.round in waited]
    return [abs(end.end_s - due_s[end.round]) / run.summary["speed"] for end in ends]


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "flapping.toml").write_text(FLAPPING_TRACE, encoding="utf-8")
        flapping = run_on_containers(
            "demo",
            folder / "flapping",
            f"population.trace={folder / 'flapping.toml'}",
            *(
                "rounds=6",
                "fleet.speed=1",
                "training.max_samples=40",
                "round.deadline_s=18",
                "round.window_s=1",
            ),
        )
        demo = run_on_containers("demo", folder / "demo")  # second, so that the image is built
    runs = demo, flapping
    errors = {kind: [each for run in runs for each in phase_errors(run)[kind]] for kind in phase_errors(demo)}
    delays_s = [delay for run in runs for delay in closing_delays_s(run)]
    enforcement, fidelity = demo.summary["enforcement"], demo.summary["fidelity"]
    worker_mb = max(run.peak_bytes["worker"] for run in runs) / 1e6
    finish(
        [
            Check(
                "demo: limits", str(enforcement), "cgroup, tc", enforcement == {"cpu": "cgroup", "link": "tc"}
            ),
            Check("demo: whole command, s", demo.command_s, "≤ 240", demo.command_s <= 240),
            Check("demo: accuracy", demo.summary["accuracy"], "> 0.9", demo.summary["accuracy"] > 0.9),
            Check("demo: outcomes", str(demo.summary["outcomes"])),
            Check("demo: speed", demo.summary["speed"]),
            *percentiles("training error", errors["training"], 0.02, 0.10),
            *percentiles("transfer error", errors["transfer"], 0.05, 0.15),
            *percentiles("transfer error across an outage", errors["transfer across an outage"], 0.05, 0.15),
            Check(
                f"latest close of {len(delays_s)} rounds, ms",
                1e3 * max(delays_s),
                "≤ 100",
                max(delays_s) <= 0.1,
            ),
            Check(
                "cgroup's share of the slowing",
                fidelity["cgroup_share"],
                "> 0.5",
                fidelity["cgroup_share"] > 0.5,
            ),
            Check("largest worker's peak PSS, MB", worker_mb, "≤ 350", 0 < worker_mb <= 350),
        ]
    )


if __name__ == "__main__":
    main()
