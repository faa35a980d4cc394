"""Turns a task's report and its verdict into the event that the log keeps."""

from collections.abc import Mapping, Sequence

from fedrig_core.devices.task import Report
from fedrig_core.record import events
from fedrig_server.federation import Federation


def task_ended(
    federation: Federation,
    report: Report,
    outcome: events.Outcome,
    cause: str | None,
    loss_rms: Mapping[str, float],
) -> events.TaskEnded:
    task, population = report.task, federation.population
    device, elapsed_s = task.job.device, report.elapsed_s
    measured, watts = report.measured, population.classes[population.class_of[device]].watts
    return events.TaskEnded(
        round=task.job.round_number,
        task_id=task.id,
        attempt=task.attempt,
        model_version=task.model_version,
        device=device,
        device_class=population.class_of[device],
        link=population.link_of[device],
        samples=federation.samples_used(device),
        steps=task.job.steps,
        full_steps=task.full_steps,
        straggler=task.straggler,
        outcome=outcome,
        cause=cause,
        start_s=task.start_s,
        elapsed_s=elapsed_s,
        outages=_until(task.outages.spans, elapsed_s),
        intended=task.intended,
        measured=measured,
        stopped_in=report.stopped_in,
        meant_to_arrive=task.meant_to_arrive,
        downloaded_bytes=report.downloaded_bytes,
        uploaded_bytes=report.uploaded_bytes,
        transfers_are_modelled=not report.is_timed_by_tcp,
        speed=report.speed,
        worker=report.worker,
        cpu=report.cpu,
        is_real=task.is_real,
        energy_j=watts.joules(measured) if watts else None,
        loss_rms=loss_rms.get(task.id),
        network=_network_use(report, federation.traffic_steps_s) if task.route else None,
    )


def _network_use(report: Report, steps_s: tuple[float, float]) -> events.NetworkUse:
    task, transfers = report.task, report.task.transfers
    begun = zip(report.deliveries, steps_s, strict=False)
    download, upload, *_ = *(each.traffic(task.start_s, step_s) for each, step_s in begun), None, None
    unshared, bottleneck = (transfers.unshared, transfers.bottleneck) if transfers else (None, None)
    return events.NetworkUse(download, upload, task.payload.in_order, unshared, bottleneck, report.link_check)


def _until(spans: Sequence[tuple[float, float]], end_s: float) -> tuple[tuple[float, float], ...]:
    if not spans:
        return ()
    return tuple((leaves_s, min(returns_s, end_s)) for leaves_s, returns_s in spans if leaves_s < end_s)
