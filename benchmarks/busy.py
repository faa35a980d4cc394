"""Checks that the demo on containers ends trustworthy on a machine that gets busy, or that sleeps.

Name parts to run only those: python -m benchmarks.busy loops loops loops recovery sleep

`loops` keeps every core busy from the end of round 1, and `recovery` only during rounds 2 and 3. `sleep`
freezes all containers for a minute, once in a round and once between two. Errors are of whole tasks.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.containers import check_succeeded, fedrig_command
from benchmarks.report import Check, finish
from fedrig.launch.compose import docker
from fedrig.launch.processes import child
from fedrig_core.record.events import AttemptSetAside, RoundEnded, TaskEnded, TaskProgressed
from tests.runs import events_of, summary_of, wait_for

SLEEP_S = 60
_PATIENCE_S = 1800


@contextmanager
def demo(folder: Path, *overrides: str) -> Iterator[Callable[[int], None]]:
    """Runs the demo on containers, and yields a function that waits for the end of a round."""

    def after_round(number: int) -> None:
        wait_for(lambda: run.poll() is not None or len(events_of(folder, RoundEnded)) >= number, _PATIENCE_S)

    with subprocess.Popen(fedrig_command("demo", folder, overrides, "--on", "docker")) as run:
        yield after_round
    check_succeeded(run)


@contextmanager
def busy_loops() -> Iterator[None]:
    """Keeps every core busy."""
    with ExitStack() as loops:
        for _ in range(os.cpu_count() or 1):
            loops.enter_context(child([sys.executable, "-c", "while True: pass"]))
        yield


def verdict(name: str, folder: Path) -> Iterator[Check]:
    summary = summary_of(folder)
    found = summary["fidelity"]
    yield Check(f"{name}: trustworthy", str(found["trustworthy"]), "True", found["trustworthy"] is True)
    for label, kind in (("the record", "task"), ("all attempts", "all_attempts")):
        errors = ", ".join(f"{found[f'{kind}_error_p{at}']:.2%}" for at in (50, 95))
        yield Check(f"{name}: errors of {label}, p50 and p95", errors)
    yield Check(f"{name}: attempts set aside", found["attempts_set_aside"])
    yield Check(f"{name}: the rounds' speeds", " ".join(f"{each:.2g}" for each in speeds(folder)))
    yield Check(
        f"{name}: wall time, and accuracy", f"{summary['wall_time_s']:.0f} s, {summary['accuracy']:.1%}"
    )


def speeds(folder: Path) -> list[float]:
    return list({task.round: task.speed for task in events_of(folder, TaskEnded)}.values())


def loops(folder: Path) -> Iterator[Check]:
    with ExitStack() as until_the_end, demo(folder) as after_round:
        after_round(1)
        until_the_end.enter_context(busy_loops())
    yield from verdict("busy loops", folder)


def recovery(folder: Path) -> Iterator[Check]:
    with demo(folder) as after_round:
        after_round(1)
        with busy_loops():
            after_round(3)
    yield from verdict("loops in rounds 2 and 3", folder)
    first, *between, last = speeds(folder)
    yield Check(
        "the speed fell, and came back",
        f"{min(between):.2g}, {last:.2g}",
        f"below, and {first:.2g}",
        min(between) < first == last,
    )


def sleep(folder: Path) -> Iterator[Check]:
    """Freezes the containers twice: while round 2's tasks run, and in the window after round 4."""
    with demo(folder) as after_round:
        wait_for(lambda: any(each.round == 2 for each in events_of(folder, TaskProgressed)), _PATIENCE_S)
        _freeze(containers := _containers_of(folder))
        after_round(4)
        _freeze(containers)
    yield from verdict(name := f"{len(containers)} containers frozen for {SLEEP_S} s, twice", folder)
    jumps = [each.round for each in events_of(folder, AttemptSetAside) if each.cause == "clock_jumped"]
    yield Check(f"{name}: rounds played again for it", str(jumps), "2 among them", 2 in jumps)


def _freeze(containers: list[str]) -> None:
    docker("pause", *containers).check_returncode()
    try:
        time.sleep(SLEEP_S)
    finally:
        docker("unpause", *containers).check_returncode()


def _containers_of(folder: Path) -> list[str]:
    """Returns those of the Compose project that writes into this folder, and no other project's."""
    running = json.loads(docker("inspect", *docker("ps", "--quiet").stdout.split()).stdout)
    project_of = {each["Id"]: each["Config"]["Labels"].get("com.docker.compose.project") for each in running}
    (ours,) = {
        project_of[each["Id"]]
        for each in running
        if any(Path(mount["Source"]).is_relative_to(folder.parent) for mount in each["Mounts"])
    }
    return [container for container, project in project_of.items() if project == ours]


def main() -> None:
    parts = {part.__name__: part for part in (loops, recovery, sleep)}
    checks = []
    for name in sys.argv[1:] or ("loops", "loops", "loops", "recovery", "sleep"):
        with tempfile.TemporaryDirectory() as scratch:
            checks += parts[name](Path(scratch) / "run")
    finish(checks)


if __name__ == "__main__":
    main()
