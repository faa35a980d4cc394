"""Puts a run on containers through seeded faults, and checks that they struck where they were aimed."""

import random
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.faults.history import Checker, History, at_least_one, each_once
from benchmarks.faults.inflicting import Activity, draw_faults, inflict
from benchmarks.report import Check
from benchmarks.standing import Standing, standing
from fedrig.launch.compose import docker


@dataclass(frozen=True)
class Network:
    """Describes a part that disturbs the demo's containers."""

    seed: str
    settings: tuple[str, ...]
    of_each_kind: int
    checkers: tuple[Checker, ...]
    activity: Activity = lambda task, last_closed: task.phase
    aims: tuple[str, ...] = ()  # without any, the faults come at random moments
    kills_quota_helper: bool = False

    def checks(self, scratch: Path) -> Iterator[Check]:
        draws, blows = random.Random(self.seed), []
        with standing("demo", self.settings, scratch / "run") as containers:
            containers.wait_for_round(2)
            for number, fault in enumerate(draw_faults(self.of_each_kind, self.aims, draws), 1):
                blows.append(blow := inflict(containers, fault, self.activity, draws))
                during = " and ".join(sorted({*blow.struck.values()})) or "no one activity"
                print(f"{number}. {blow.name}, in {during}: on to round {blow.recovered_in}", flush=True)
            if self.kills_quota_helper:
                yield _without_quota_helper(containers)
        run = History(containers.folder, blows)
        yield from (Check(*each) for each in sorted(Counter(blow.name for blow in blows).items()))
        for aim in self.aims:
            yield at_least_one(f"faults in {aim}", sum(aim in blow.struck.values() for blow in blows))
        timed = [each for task in run.tasks for each in task.timed_tasks]
        again, lost = sum(each.attempt > 1 for each in timed), sum(each.outcome == "lost" for each in timed)
        yield Check("resumes, tasks run again, tasks lost", f"{run.summary['resumes']}, {again}, {lost}")
        for checker in (each_once, *self.checkers):
            yield from checker(run)


def _without_quota_helper(run: Standing) -> Check:
    (server,), (helper,) = run.containers("server"), run.containers("quotas")
    docker("kill", helper).check_returncode()
    status, error = docker("wait", server).stdout.strip(), History(run.folder).summary["error"]
    docker("start", helper, server).check_returncode()
    while (run.folder / "summary.json").exists():
        time.sleep(0.2)
    run.wait_for_round(run.rounds_done() + 2)
    holds = status == "1" and "quota helper" in error
    return Check("without the quota helper", error, "stops, and resumes", holds)
