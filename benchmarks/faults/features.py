"""Checks from a run's log that a feature was at work during its faults, and still was afterwards."""

import statistics
from collections.abc import Iterator, Sequence

from benchmarks.faults.history import History, at_least_one, key_of, none
from benchmarks.report import Check
from fedrig_core.record.events import STAGES, RoundEnded, RunCreated, RunStarted, TaskEnded

_LEAST_SLOWING = 2
_LEAST_USE, _MOST_USE = 0.8, 1.05  # of a shared link's rate


def no_round_failed(run: History) -> Iterator[Check]:
    yield none("failed rounds, state resets included", run.summary["rounds_failed"])


def no_state_lost(run: History) -> Iterator[Check]:
    yield Check("failed rounds", run.summary["rounds_failed"])
    yield none(
        "rejected updates, lost states included", sum(each.outcome == "rejected" for each in run.tasks)
    )


def transfers_were_held_back(run: History) -> Iterator[Check]:
    for way, phase in (("downloads", 0), ("uploads", 2)):
        slowing = statistics.median(
            each.measured.in_order[phase] / each.network.unshared.in_order[phase] for each in run.accepted
        )
        name = f"{way}: times slower than unshared, median"
        yield Check(name, slowing, f"≥ {_LEAST_SLOWING}", slowing >= _LEAST_SLOWING)


def link_is_shared_after_each_fault(run: History) -> Iterator[Check]:
    """Checks the first whole round after each fault. A device outside the queue would raise its rate."""
    means = {(each.network.sharing, each.enforcement.link) for each in run.all_of(RunStarted)}
    text = ", ".join(sorted(f"{sharing} by {link}" for sharing, link in means))
    yield Check("sharing, after every resume too", text, "queue by tc", means == {("queue", "tc")})
    experiment = run.all_of(RunCreated)[0].experiment
    (link,) = experiment["bottlenecks"].values()
    rounds = [[each for each in run.accepted if each.round == blow.recovered_in] for blow in run.blows]
    whole = sum(len(tasks) == experiment["data"]["devices"] for tasks in rounds)
    yield Check("such rounds with every device's update", whole, str(len(rounds)), whole == len(rounds))
    for way, rate_mbps in (("downlink", _download_mbps), ("uplink", _upload_mbps)):
        uses = [rate_mbps(tasks) / link[f"{way}_mbps"] for tasks in rounds]
        most, typical = max(uses), statistics.median(uses)
        yield Check(f"their use of the {way}, highest", most, f"≤ {_MOST_USE}", most <= _MOST_USE)
        yield Check(f"their use of the {way}, median", typical, f"≥ {_LEAST_USE}", typical >= _LEAST_USE)


def late_updates_outlived_resumes(run: History) -> Iterator[Check]:
    yield Check("late updates accepted", run.summary["accepted_late"])
    yield at_least_one("late updates kept across a resume", len(run.kept_across_a_resume))


def late_transfers_met_resumes(run: History) -> Iterator[Check]:
    """Checks that a resume had to restore the shares of uploads that were half done."""
    closed_s = [run.script[number].ending.end_s for number in run.resumed_after]
    uploading = [
        task
        for task in run.kept_across_a_resume
        if task.network.bottleneck
        and any(0 < task.start_s + task.elapsed_s - each < task.measured.upload_s for each in closed_s)
    ]
    yield at_least_one("of those, with an upload held back at the time", len(uploading))


def late_updates_outlived_faults(run: History) -> Iterator[Check]:
    kept = {key_of(task) for task in run.accepted if task.accepted_late}
    yield at_least_one(
        "faults that a late update outlived", sum(not kept.isdisjoint(blow.struck) for blow in run.blows)
    )


def devices_dropped_out_of_every_stage(run: History) -> Iterator[Check]:
    for stage in STAGES:
        yield at_least_one(f"drop-outs in {stage}", sum(task.lost_in == stage for task in run.tasks))
    yield at_least_one("secure sums", run.summary["rounds_succeeded"])


def sums_outlived_workers(run: History) -> Iterator[Check]:
    """Checks that some secure sums succeeded although a stage lost a task or had to run one again."""
    succeeded = {each.round for each in run.all_of(RoundEnded) if each.failure is None}
    disturbed = {
        (task.round, part.stage)
        for task in run.tasks
        for part in task.stages
        if task.round in succeeded and (part.task.outcome == "lost" or part.task.attempt > 1)
    }
    for stage in STAGES:
        yield Check(f"sums that outlived a fault in {stage}", sum(each == stage for _, each in disturbed))
    yield at_least_one("sums that outlived a fault", len({number for number, _ in disturbed}))


def _download_mbps(tasks: Sequence[TaskEnded]) -> float:
    return (
        8e-6 * sum(each.downloaded_bytes for each in tasks) / max(each.measured.download_s for each in tasks)
    )


def _upload_mbps(tasks: Sequence[TaskEnded]) -> float:
    first_s = min(each.elapsed_s - each.measured.upload_s for each in tasks)
    return (
        8e-6 * sum(each.uploaded_bytes for each in tasks) / (max(each.elapsed_s for each in tasks) - first_s)
    )
