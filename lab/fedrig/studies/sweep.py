"""Runs those of a study's runs that have no result yet, and saves each result as it comes."""

import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import replace

from fedrig.studies import settings
from fedrig.studies.design import PlannedStudy
from fedrig.studies.execution import RunSpec
from fedrig.studies.folder import StudyFolder
from fedrig.studies.progress import SweepDisplay
from fedrig.studies.records import Result, Trial
from fedrig.studies.report import sections
from fedrig.studies.report.differences import conclusions, device_time_warnings
from fedrig.studies.report.result_warnings import other_versions_warning, run_warnings
from fedrig.studies.tuning import tune
from fedrig.studies.tuning_warnings import choice_warnings
from fedrig.terminal import duration, say
from fedrig_core.errors import FedrigError
from fedrig_core.failures import exporting_to, tells_of_full_disk
from fedrig_core.plurals import counted
from fedrig_server.interrupts import INTERRUPTED_STATUS, uninterrupted

# It yields one result for each run, as they come.
Executor = Callable[[Sequence[RunSpec]], Generator[Result, None, None]]


def sweep(work: PlannedStudy, folder: StudyFolder, execute: Executor) -> int:
    """Runs what is left of the study, including runs that failed before, and returns the exit status."""
    began_s = time.monotonic()
    with folder.claimed(work.plan):
        with exporting_to(folder.path, "The same command carries on."):
            work.save_copy(folder.path)
        try:
            if work.arms:
                work = _tuned(work, folder, execute)
                folder.save_plan(work.plan)
            results = _run(work, folder, execute)
        except KeyboardInterrupt:
            return INTERRUPTED_STATUS
    finished = [each for each in results.values() if each.status == "finished"]
    if estimated := sum(each.summary["step_time_is_estimate"] for each in finished):
        say(f"Step times are estimates in {estimated:,} of the runs, and not measurements.")
    experiments = sections.of_study(work.plan, results)
    warnings = [*run_warnings(experiments, work.warnings), *choice_warnings(work.plan.tuning)]
    for section in experiments:
        warnings += device_time_warnings(section)
    for warning in warnings:
        say(f"Warning: {warning}", "yellow")
    diverged = sum(each.summary["diverged"] for each in finished)
    say(
        f"{len(finished):,} runs finished, of which {diverged:,} diverged, and "
        f"{len(results) - len(finished):,} failed. This took {duration(time.monotonic() - began_s)}.",
        None if len(finished) == len(results) else "yellow",
    )
    for section in experiments:
        for verdict in conclusions(section):
            say(f"{section.name}: {verdict}" if len(experiments) > 1 else verdict)
    return 0 if finished else 1


def _tuned(work: PlannedStudy, folder: StudyFolder, execute: Executor) -> PlannedStudy:
    def run_stage(name: str, trials: list[Trial], specs: dict[str, RunSpec]) -> dict[str, Result]:
        plan = replace(work.plan, title=f"{work.plan.title}, tuning {name}", trials=trials)
        return _run(PlannedStudy(plan, specs), folder, execute)

    arms = tune(work.arms, work.plan.last_rounds, run_stage)
    if (last_rounds := work.plan.last_rounds) > 1:
        say(f"A run's score is the mean over its last {last_rounds} rounds, and not the last figure above.")
    for arm in arms:
        if arm.chosen:
            say(f"On {arm.experiment}, tuning chose {settings.label(arm.chosen)} for {arm.name}.")
    return work.with_choices(arms)


def _run(work: PlannedStudy, folder: StudyFolder, execute: Executor) -> dict[str, Result]:
    plan = work.plan
    results = {key: each for key, each in folder.results(plan).items() if each.status == "finished"}
    total = len(work.specs) + len(work.refusals)
    display = SweepDisplay(plan, len(results))
    runs = counted(total, "run")
    display.say(f"{plan.title}: {runs}, of which {len(results):,} are done, in {folder.path}")
    if warning := other_versions_warning(results.values()):
        display.say(f"Warning: {warning}", "yellow")

    def keep(result: Result) -> None:
        if result.error and tells_of_full_disk(result.error):  # every later run would fail too
            raise FedrigError(f"{result.error.split('. ')[0].rstrip('.')}. The same command carries on.")
        if result.is_cluster_trouble:
            raise FedrigError(f"{result.error} The same command carries on.")
        with uninterrupted():
            folder.save(result)
            results[result.run_id] = result
            display.show(result)

    try:
        with display.showing():
            for run_id, error in work.refusals.items():
                keep(Result(run_id=run_id, status="failed", error=error))
            if specs := [spec for spec in work.specs.values() if spec.run_id not in results]:
                with closing(execute(specs)) as arriving:
                    for result in arriving:
                        keep(result)
    except KeyboardInterrupt:
        display.say(f"Stopped after {len(results):,} of {total:,} runs. The same command carries on.")
        raise
    return results
