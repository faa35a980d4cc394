"""Runs those of a study's runs that have no result yet, and saves each result as it comes."""

import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing

from fedrig.studies.design import PlannedStudy
from fedrig.studies.execution import CLUSTER_TROUBLE, RunSpec
from fedrig.studies.folder import StudyFolder
from fedrig.studies.progress import SweepDisplay
from fedrig.studies.records import Result
from fedrig.studies.result_warnings import flower_warnings, other_versions_warning, step_time_warnings
from fedrig.terminal import duration
from fedrig_core.errors import FedrigError
from fedrig_core.failures import tells_of_full_disk
from fedrig_server.interrupts import INTERRUPTED_STATUS, uninterrupted

# It yields one result for each run, as they come.
Executor = Callable[[Sequence[RunSpec]], Generator[Result, None, None]]


def sweep(work: PlannedStudy, folder: StudyFolder, execute: Executor) -> int:
    """Runs what is left of the study, including runs that failed before, and returns the exit status."""
    plan, began_s = work.plan, time.monotonic()
    with folder.claimed(plan):
        results = {key: each for key, each in folder.results(plan).items() if each.status == "finished"}
        total = len(work.specs) + len(work.refusals)
        display = SweepDisplay(plan, len(results))
        display.say(f"{plan.title}: {total:,} runs, of which {len(results):,} are done, in {folder.path}")
        if warning := other_versions_warning(results.values()):
            display.say(f"Warning: {warning}", "yellow")

        def keep(result: Result) -> None:
            if result.error and tells_of_full_disk(result.error):  # every later run would fail too
                raise FedrigError(f"{result.error.split('. ')[0].rstrip('.')}. The same command carries on.")
            if result.error and result.error.startswith(CLUSTER_TROUBLE):
                raise FedrigError(
                    f"{result.error.removeprefix(CLUSTER_TROUBLE)} The same command carries on."
                )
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
            return INTERRUPTED_STATUS
    finished = [each for each in results.values() if each.status == "finished"]
    if estimated := sum(each.summary["step_time_is_estimate"] for each in finished):
        display.say(f"Step times are estimates in {estimated:,} of the runs, and not measurements.")
    for warning in (*step_time_warnings(finished), *flower_warnings(finished)):
        display.say(f"Warning: {warning}", "yellow")
    diverged = sum(each.summary["diverged"] for each in finished)
    display.say(
        f"{len(finished):,} runs finished, of which {diverged:,} diverged, and {total - len(finished):,} "
        f"failed. This took {duration(time.monotonic() - began_s)}.",
        None if len(finished) == total else "yellow",
    )
    return 0 if finished else 1
