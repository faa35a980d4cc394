"""Plays a run's rounds. It is the only code that aggregates, records rounds and saves checkpoints."""

from dataclasses import asdict

from fedrig_core.record import events
from fedrig_server.checkpoint import Progress
from fedrig_server.engine.dispatcher import Dispatcher, Parts
from fedrig_server.engine.interfaces import UpdateT
from fedrig_server.engine.schedule import RoundResult, Schedule, Verdict
from fedrig_server.engine.task_events import stage_span, task_ended, with_stages
from fedrig_server.engine.time_budget import run_round_within_budget, warn_if_unspent
from fedrig_server.interrupts import Abandoned, stop_if_interrupted, uninterrupted


def play(schedule: Schedule, parts: Parts[UpdateT]) -> None:
    """Plays every round after the checkpoint's. On Ctrl-C it saves the last completed round."""
    every, progress = parts.federation.experiment.evaluate_every, parts.checkpoints.start
    for listener in (*schedule.listeners, *parts.aggregator.listeners):
        parts.log.follow(listener)
    if parts.selection.follows_log:
        parts.log.follow(parts.selection)
    parts.fleet.start_at(progress.now_s)
    try:
        while True:
            # A checkpoint comes before its round's evaluation, so a resumed run starts with that.
            is_over = progress.round == schedule.last_round
            if is_evaluated := is_over or (progress.round and progress.round % every == 0):
                _evaluate(parts, progress)
            if is_over:
                warn_if_unspent(parts, progress)
                break
            stop_if_interrupted()
            dispatcher = Dispatcher(parts, progress)
            parts.aggregator.open_round(dispatcher.context)
            if (result := run_round_within_budget(schedule, parts, dispatcher)) is None:
                if not is_evaluated:
                    _evaluate(parts, progress)
                break
            with uninterrupted():  # the saved model must be the one that the log describes
                progress = _close_round(schedule, parts, dispatcher, result)
            parts.checkpoints.save(progress)
    except Abandoned:
        raise
    except KeyboardInterrupt:
        with uninterrupted():
            parts.checkpoints.save(progress, at_once=True)
        raise
    if warning := parts.selection.warning():
        parts.log.record(events.Notice(level="warning", text=warning))


def _close_round(
    schedule: Schedule, parts: Parts[UpdateT], dispatcher: Dispatcher, result: RoundResult
) -> Progress:
    ending = events.RoundEnded(
        round=dispatcher.round_number,
        start_s=dispatcher.round_start_s,
        end_s=dispatcher.now_s,
        failure=result.failure,
        model_version=dispatcher.model_version,
        settled_s=min([origin.start_s for origin in result.unjudged], default=dispatcher.now_s),
    )
    updates = sorted((report.task for report in result.updates), key=lambda task: task.job.device)
    if ending.failure is None:
        if (diagnostics := parts.aggregator.aggregate(updates, parts.trainers.update_of)) is None:
            ending.failure = "too_few_updates"
        else:
            if schedule.tasks_outlast_rounds:
                staleness = sum(ending.model_version - task.model_version for task in updates)
                diagnostics["mean_staleness"] = staleness / len(updates)
            ending.diagnostics, ending.model_version = diagnostics, ending.model_version + 1
            ending.label_samples = parts.federation.label_samples([task.job.device for task in updates])
    verdict: Verdict = ("discarded", "round_failed") if ending.failure else ("accepted", None)
    judged = [*((report, verdict) for report in result.updates), *result.others]
    parts.trainers.settle([report.task for report, _ in judged], () if ending.failure else updates)
    if ending.failure == "state_reset":
        parts.trainers.reset_state()
        parts.aggregator.reset_state()
    parts.aggregator.close_round(result.unjudged)
    schedule.facts = result.facts
    ending.clock_jumped = any(report.clock_jumped for report, _ in judged)

    ended = [
        task_ended(parts.federation, report, outcome, cause, result.loss_rms)
        for report, (outcome, cause) in judged
    ]
    if result.stages:
        ended = with_stages(parts.federation, ended, result.stages)
        ending.stages = tuple(map(stage_span, result.stages))
        ending.clock_jumped = any(report.clock_jumped for each in result.stages for report, _ in each.judged)
    ended.sort(key=lambda task: (task.device, task.round))
    for task in ended if schedule.tasks_outlast_rounds else ():
        task.missed_round = schedule.keeps_late_updates and task.round < ending.round
        task.started_round, task.round = task.round, ending.round
    parts.log.record(*([result.cohort] if result.cohort else []), *ended, ending)
    return Progress(ending.round, ending.end_s, ending.model_version, parts.log.size_bytes)


def _evaluate(parts: Parts[UpdateT], progress: Progress) -> None:
    if evaluation := parts.aggregator.evaluate(progress.round):
        scores, diverged = evaluation
        parts.log.record(
            events.Evaluated(round=progress.round, time_s=progress.now_s, diverged=diverged, **asdict(scores))
        )
