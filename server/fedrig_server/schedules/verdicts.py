"""Decides a task's outcome and its cause, in the same way under every schedule."""

from collections.abc import Collection

from fedrig_core.devices.task import Ending, Report
from fedrig_server.engine.dispatcher import Dispatcher
from fedrig_server.engine.schedule import RoundResult, Verdict


def receive(
    dispatcher: Dispatcher, result: RoundResult, report: Report, cut_off_as: str = "run_ended"
) -> None:
    """Adds an ended task to `result`, as an update to be screened or with its verdict."""
    if report.ending is Ending.CUT_OFF:
        result.others.append((report, ("discarded", cut_off_as)))
    elif report.ending is not Ending.ARRIVED:
        result.others.append((report, classify_missing_update(report)))
    elif dispatcher.is_too_stale(report.task):
        result.others.append((report, ("discarded", "stale")))
    else:
        result.updates.append(report)


def screen(dispatcher: Dispatcher, result: RoundResult) -> bool:
    """Screens the updates that `result` has gained, and returns whether a device has lost its state."""
    sound, unseen = result.updates[: result.screened], result.updates[result.screened :]
    screening = dispatcher.screen(unseen)
    for report in unseen:
        if cause := screening.rejections.get(report.task.id):
            result.others.append((report, ("rejected", cause)))
        else:
            sound.append(report)
    result.updates, result.screened = sound, len(sound)
    result.loss_rms |= screening.loss_rms
    return screening.lost_state


def cut_off_at_the_end(dispatcher: Dispatcher, result: RoundResult, task_ids: Collection[str]) -> None:
    """Stops the tasks that still run when the last round closes. They count as far as they got."""
    for report in dispatcher.cancel(task_ids):
        elapsed_s = min(report.elapsed_s, dispatcher.now_s - report.task.start_s)
        receive(dispatcher, result, report.cut_off(elapsed_s))


def classify_missing_update(report: Report) -> Verdict:
    """Returns the outcome and cause of a task that sent no update."""
    task = report.task
    if task.is_real and report.ending is not Ending.STOPPED:
        return "offline", "disconnected"
    if report.ending is Ending.WORKER_LOST:
        return "lost", "worker_lost"
    if report.ending is Ending.OUT_OF_MEMORY:
        return "lost", "out_of_memory"
    if task.drops:
        return "offline", "dropped"
    if task.is_real:  # nobody knows how long it would have taken, only where the deadline found it
        is_away = any(leaves_s < task.stop_s <= returns_s for leaves_s, returns_s in task.outages.spans)
        return ("offline", "paused") if is_away else ("late", report.stopped_in)
    if not task.meant_to_arrive and task.intended.total_s <= task.stop_s:
        return "offline", "paused"  # it would have been on time, but for its outages
    return "late", report.stopped_in
