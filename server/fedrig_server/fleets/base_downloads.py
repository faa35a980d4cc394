"""Charges each device for the model's frozen base once, as `base.charge_download` asks.

The base comes first in a download, and a device keeps what has arrived of it. So a task carries only the
bytes that the device's earlier tasks have left. A resumed run learns of those from the log.
Under secure aggregation, the base comes with the model, in the one stage that trains.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from fedrig_core.devices.planner import Planner
from fedrig_core.devices.task import Origin, Payload, Report, Task
from fedrig_core.record import events
from fedrig_core.record.log import EventLog
from fedrig_core.submodels.base import base_bytes
from fedrig_server.engine.interfaces import Fleet
from fedrig_server.federation import Federation
from fedrig_server.fleets.forwarding import ForwardingFleet
from fedrig_server.submodels.payload import PayloadWithBase


def with_base_downloads(federation: Federation, fleet: Fleet, log: EventLog) -> tuple[Federation, Fleet]:
    """Returns both as they are, unless devices are to download the base."""
    if not federation.experiment.base.charge_download:
        return federation, fleet
    progress = _Progress(federation)
    log.follow(progress.hear)
    return replace(federation, planner=_BasePlanner(federation, progress)), _WatchedFleet(fleet, progress)


class _Progress:
    """Holds the bytes that each device has downloaded, by the round in which the task began.

    A task that is run again, after a resume or a spoilt attempt, thus gets the payload that it had.
    """

    def __init__(self, federation: Federation) -> None:
        self._federation = federation
        self._sizes = {
            each: base_bytes(federation.at_width(each).module) for each in federation.widths_in_use
        }
        self._downloaded: dict[int, dict[int, int]] = {}

    def bytes_left(self, device: int, round_number: int) -> int:
        earlier = (size for began, size in self._downloaded.get(device, {}).items() if began < round_number)
        return max(0, self._sizes[self._federation.width_of(device)] - sum(earlier))

    def note(self, device: int, round_number: int, downloaded_bytes: int) -> None:
        if self.bytes_left(device, round_number):
            self._downloaded.setdefault(device, {})[round_number] = downloaded_bytes

    def hear(self, event: events.Event) -> None:
        """The log has the last word, since a schedule may cut a task off earlier than its report says."""
        if isinstance(event, events.TaskEnded):
            in_stages = (each.task for each in event.stages if each.stage == "masked_update")
            for task in in_stages if event.stages else [event]:
                self.note(event.device, event.origin_round, task.downloaded_bytes)


class _BasePlanner(Planner):
    def __init__(self, federation: Federation, progress: _Progress) -> None:
        measures_loss = federation.algorithm.measures_loss
        super().__init__(federation.experiment, federation.population, federation.step_times, measures_loss)
        self._progress = progress

    def plan(self, origin: Origin, payloads: Mapping[int, Payload], *more: Any, **named: Any) -> list[Task]:
        if (stage := named.get("stage")) and not stage.trains:
            return super().plan(origin, payloads, *more, **named)

        def with_base(device: int, usual: Payload) -> Payload:
            left = self._progress.bytes_left(device, origin.round_number)
            return PayloadWithBase(usual.download_bytes + left, usual.upload_bytes, left) if left else usual

        charged = {device: with_base(device, usual) for device, usual in payloads.items()}
        return super().plan(origin, charged, *more, **named)


class _WatchedFleet(ForwardingFleet):
    """Notes each download as it is reported, since a device may start again before its round is logged."""

    def __init__(self, fleet: Fleet, progress: _Progress) -> None:
        super().__init__(fleet)
        self._progress = progress

    def next_event(self, until_s: float | None) -> Report | None:
        report = self._fleet.next_event(until_s)
        return report and self._noted(report)

    def cancel(self, task_ids: Collection[str]) -> list[Report]:
        return [*map(self._noted, self._fleet.cancel(task_ids))]

    def _noted(self, report: Report) -> Report:
        if (task := report.task).trains:
            self._progress.note(task.job.device, task.job.round_number, report.downloaded_bytes)
        return report
