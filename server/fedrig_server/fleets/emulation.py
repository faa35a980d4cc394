"""Turns a task's device times into wall limits, and what was measured back into device times."""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Protocol

from flwr.app import Message

from fedrig_core.devices.route import DOWN, UP
from fedrig_core.devices.task import Report, Task
from fedrig_core.record.events import CpuUse, Enforcement, NetworkMeans, Progress, TaskProgressed
from fedrig_core.record.log import EventLog
from fedrig_server.fleets.host import Host
from fedrig_server.fleets.links import Links, measured_deliveries
from fedrig_server.network.grid import GrpcGrid
from fedrig_server.network.limits import BOARD_PATIENCE_S, Limits
from fedrig_server.network.turn import StartingGate
from fedrig_server.network.turn_result import SpooledReply, TurnResult


class TaskEndpoint(Protocol):
    """Builds each task's message and receives its reply."""

    def message_for(self, task: Task) -> Message: ...

    def deliver(self, report: Report, reply: SpooledReply) -> None: ...


@dataclass(frozen=True)
class Emulation:
    """Runs single tasks on workers under their limits, for the live and the pooled fleet alike."""

    grid: GrpcGrid
    endpoint: TaskEndpoint
    host: Host
    enforcement: Enforcement
    class_of: Sequence[str]
    log: EventLog
    memory_bytes: Mapping[str, int]  # by class, where a limit can be enforced
    means: NetworkMeans

    @property
    def links(self) -> Links:
        return Links(self.means)

    def limits(self, task: Task, speed: float, longest_outage_s: float) -> Limits:
        limits = Limits(
            downlink=self.links.shape(task, DOWN, speed),
            uplink=self.links.shape(task, UP, speed),
            bottlenecks=self.links.bottlenecks(task, speed),
            observes=task.route is not None,
            by_tc=self.enforcement.link == "tc",
            setup_s=task.link.setup_s / speed,
            training_s=task.intended.training_s / speed,
            quota=self.host.quota(task, speed) if self.enforcement.cpu == "cgroup" else None,
            outages=task.outages.on_the_wall(speed, longest_outage_s),
            online_budget_s=task.online_budget_s / speed,
            memory_bytes=self.memory_bytes.get(self.class_of[task.job.device]),
        )
        if not task.is_real:
            return limits
        # A board's link is paced by the two senders, which touches no other traffic. Nothing else is limited.
        return replace(limits, by_tc=False, quota=None, memory_bytes=None, patience_s=BOARD_PATIENCE_S)

    def submit(
        self,
        task: Task,
        speed: float,
        longest_outage_s: float = math.inf,
        gate: StartingGate | None = None,
        when_over: Callable[[], None] = lambda: None,
        priority: float = 0.0,
    ) -> Future[TurnResult]:
        limits = self.limits(task, speed, longest_outage_s)
        message = self.endpoint.message_for(task)

        def watch(phase: Progress, online_wall_s: float) -> None:
            if phase in ("arrived", "stopped"):
                when_over()
            self.log.record(
                TaskProgressed(
                    round=task.job.round_number,
                    device=task.job.device,
                    device_class=self.class_of[task.job.device],
                    phase=phase,
                    elapsed_s=min(task.outages.finish_s(0.0, online_wall_s * speed), task.stop_s),
                    speed=speed,
                    outages=task.outages.spans if phase == "download" else (),
                    stage=task.stage and task.stage.name,
                    stage_start_s=task.stage and task.start_s,
                    stage_deadline_s=task.stage and task.stage.deadline_s,
                )
            )

        return self.grid.submit(task.id, message, limits, gate=gate, watcher=watch, priority=priority)

    def report(self, task: Task, speed: float, result: TurnResult) -> Report:
        account, cpu = result.account, None
        if account is not None and not task.is_real:
            # A lifted quota reads as every CPU.
            percent = round(100 * account.quota_cpus, 2) if 0 < account.quota_cpus < 1 else None
            cpu = CpuUse(percent, account.training_cpu_s, account.throttled_s, account.paced_s)
        downloaded_bytes = account.downloaded_bytes if account else 0
        if task.is_real:
            downloaded_bytes = min(downloaded_bytes, task.payload.download_bytes)
        ends_s = tuple(min(end_s * speed, task.online_budget_s) for end_s in result.phase_ends_s)
        moved = downloaded_bytes, result.uploaded_bytes
        deliveries = measured_deliveries(task, result, speed, ends_s, moved) if task.route else ()
        report = Report(
            task=task,
            ending=result.ending,
            phase_ends_s=ends_s,
            downloaded_bytes=downloaded_bytes,
            uploaded_bytes=result.uploaded_bytes,
            speed=speed,
            worker=result.worker,
            cpu=cpu,
            deliveries=deliveries,
            is_timed_by_tcp=self.links.is_timed_by_tcp(task),
            link_check=self.links.check(task, deliveries, result, speed),
            clock_jumped=result.clock_jumped,
        )
        if result.reply is not None:
            self.endpoint.deliver(report, result.reply)
        return report
