"""Turns a task's report and its verdict into the event that the log keeps."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fedrig_core.devices.task import Report
from fedrig_core.record import events
from fedrig_server.engine.schedule import PlayedStage
from fedrig_server.federation import Federation


def task_ended(
    federation: Federation,
    report: Report,
    outcome: events.Outcome,
    cause: str | None,
    loss_rms: Mapping[str, float],
) -> events.TaskEnded:
    task, population, elapsed_s = report.task, federation.population, report.elapsed_s
    job, measured, spans = task.job, report.measured, task.outages.spans
    device_class = population.class_of[job.device]
    watts = population.classes[device_class].watts
    ended = events.TaskEnded(
        job.round_number,
        task.id,
        task.attempt,
        task.model_version,
        job.device,
        device_class,
        population.link_of[job.device],
        federation.samples_used(job.device),
        job.steps,
        task.full_steps,
        task.straggler,
        outcome,
        cause,
        task.start_s,
        elapsed_s,
        _until(spans, elapsed_s) if spans else (),
        task.intended,
        measured,
        report.stopped_in,
        task.meant_to_arrive,
        report.downloaded_bytes,
        report.uploaded_bytes,
    )
    ended.transfers_are_modelled, ended.is_real = not report.is_timed_by_tcp, task.is_real
    ended.speed, ended.worker, ended.cpu = report.speed, report.worker, report.cpu
    ended.energy_j = watts.joules(measured) if watts else None
    ended.loss_rms = loss_rms.get(task.id)
    ended.network = _network_use(report, federation.traffic_steps_s) if task.route else None
    return ended


def with_stages(
    federation: Federation, ended: Sequence[events.TaskEnded], stages: Sequence[PlayedStage]
) -> list[events.TaskEnded]:
    """Adds each device's tasks in the stages of secure aggregation to its one event of the round."""
    tasks_of: defaultdict[int, list[events.StageTask]] = defaultdict(list)
    for played in stages:
        for report, verdict in played.judged:
            task = task_ended(federation, report, *verdict, {})
            tasks_of[task.device].append(events.StageTask(played.stage.name, task))
    return [_over_stages(each, tuple(tasks_of[each.device])) for each in ended]


def _over_stages(ended: events.TaskEnded, stages: tuple[events.StageTask, ...]) -> events.TaskEnded:
    tasks = [each.task for each in stages]
    ended = replace(
        ended,
        stages=stages,
        downloaded_bytes=sum(each.downloaded_bytes for each in tasks),
        uploaded_bytes=sum(each.uploaded_bytes for each in tasks),
        energy_j=None if ended.energy_j is None else sum(each.energy_j or 0.0 for each in tasks),
    )
    if any(each.stage == "masked_update" for each in stages):
        return ended
    nothing = events.Phases(0.0, 0.0, 0.0)
    cause = stages[-1].stage if ended.outcome == "late" else ended.cause
    return replace(ended, cause=cause, stopped_in="download", intended=nothing, measured=nothing, cpu=None)


def stage_span(played: PlayedStage) -> events.StageSpan:
    return events.StageSpan(
        stage=played.stage.name,
        start_s=played.start_s,
        end_s=played.end_s,
        deadline_s=played.stage.deadline_s,
        devices=len(played.judged),
        dropouts=sum(outcome != "accepted" for _, (outcome, _) in played.judged),
        downloaded_bytes=sum(report.downloaded_bytes for report, _ in played.judged),
        uploaded_bytes=sum(report.uploaded_bytes for report, _ in played.judged),
    )


def _network_use(report: Report, steps_s: tuple[float, float]) -> events.NetworkUse:
    task, transfers = report.task, report.task.transfers
    begun = zip(report.deliveries, steps_s, strict=False)
    download, upload, *_ = *(each.traffic(task.start_s, step_s) for each, step_s in begun), None, None
    unshared, bottleneck = (transfers.unshared, transfers.bottleneck) if transfers else (None, None)
    return events.NetworkUse(download, upload, task.payload.in_order, unshared, bottleneck, report.link_check)


def _until(spans: Sequence[tuple[float, float]], end_s: float) -> tuple[tuple[float, float], ...]:
    return tuple((leaves_s, min(returns_s, end_s)) for leaves_s, returns_s in spans if leaves_s < end_s)
