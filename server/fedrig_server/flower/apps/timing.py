"""Times a Flower app's tasks. Their steps are unknown, so each is held to a multiple of its CPU time.

A task's intended times are worked out when it ends, from its CPU time and its real bytes. For an app that was
killed at the deadline, the CPU time so far counts. Time that an app spends asleep or waiting shows as an
error of fidelity once it exceeds the slowing.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from flwr.app import Message

from fedrig_core import seeds
from fedrig_core.devices.planner import time_alone
from fedrig_core.devices.route import DOWN, UP
from fedrig_core.devices.task import Ending, Payload, Report, Task
from fedrig_core.errors import InputError
from fedrig_core.net import wire
from fedrig_core.net.rig_pb2 import Finished
from fedrig_core.record.events import Phases
from fedrig_server.federation import Federation
from fedrig_server.fleets.attaching import Network
from fedrig_server.fleets.emulation import Emulation
from fedrig_server.fleets.host import Host
from fedrig_server.fleets.links import computed_rates
from fedrig_server.fleets.probing import MIN_TASK_CPU_S, Prober
from fedrig_server.network.grid import take_reply
from fedrig_server.network.limits import Limits, Quota
from fedrig_server.network.turn_result import TurnResult

_QUOTA_HEADROOM = 1.25
_TRIAL_QUOTA_PERCENT = 90
_NO_INTERNET = " If it needs data, put that in the app's folder: workers in containers have no internet."


class TrialError(InputError):
    """Says that the ClientApp answered a trial's `message` with `reply`, an error."""

    def __init__(self, text: str, message: Message, reply: Message) -> None:
        super().__init__(text)
        self.message = message
        self.reply = reply


class AppHost(Host):
    """Derives speeds and quotas for an app. `step_cpu_s` is its ClientApp's time for a typical task."""

    def quota(self, task: Task, speed: float) -> Quota | None:
        """It stays until the app returns, since nobody knows when that is due."""
        training_s, cpu_s = task.intended.training_s / speed, self.training_cpu_s(task)
        percent = math.ceil(100 * _QUOTA_HEADROOM * cpu_s / training_s)
        is_worthwhile = self.is_worth_throttling(training_s, cpu_s) and percent < 100 and task.trains
        return Quota(percent, math.inf) if is_worthwhile else None

    def speed_together(self, cohorts: Sequence[Sequence[Task]]) -> float:
        """Unthrottled apps all run flat out, so even the fastest device gets only an even share."""
        shared = sorted(self.speed_in_pool(task, len(cohort)) for cohort in cohorts for task in cohort)
        return min(super().speed_together(cohorts), shared[len(shared) // 30])


@dataclass(frozen=True)
class AppEmulation(Emulation):
    """Holds each of an app's tasks to a slowdown, and works out its intended times once it has run."""

    seed: int

    def limits(self, task: Task, speed: float, longest_outage_s: float) -> Limits:
        limits = super().limits(task, speed, longest_outage_s)
        if task.trains:  # a short stage of secure aggregation has a fixed time
            limits = replace(limits, training_s=0.0, slowdown=self._slowdown(task) / speed)
        return replace(
            limits,
            seed=seeds.draw_bits(self.seed, "app training", task.job.round_number, task.job.device),
            patience_s=self.grid.off_the_clock.patience_s,
        )

    def report(self, task: Task, speed: float, result: TurnResult) -> Report:
        """What the task was meant to take follows from its real bytes and CPU time, never from the clock.

        For an app that was killed at the deadline, that is the time which its work so far deserved.
        """
        account = result.account
        payload = Payload(
            wire.size_on_link(self.endpoint.message_for(task)),
            task.payload.upload_bytes if result.reply_bytes is None else result.reply_bytes,
        )
        training_s = task.intended.training_s
        if task.trains and account is not None and account.HasField("app_cpu_s"):
            training_s = self._slowdown(task) * account.app_cpu_s
        elif (
            task.trains and result.ending is Ending.ARRIVED
        ):  # its process crashed, and took its account with it
            training_s = (result.phase_ends_s[1] - result.phase_ends_s[0]) * speed
        return super().report(self._as_it_ran(replace(task, payload=payload), training_s), speed, result)

    def _as_it_ran(self, task: Task, training_s: float) -> Task:
        (down_bytes, up_bytes), setup_s = task.payload.in_order, task.link.setup_s
        if (route := task.route) is None:
            down_s = setup_s + down_bytes / task.downlink_bytes_per_s
            up_s = setup_s + up_bytes / task.uplink_bytes_per_s
        elif self.links.is_computed(task):
            down_s = computed_rates(task, DOWN).time_for(down_bytes)
            up_s = computed_rates(task, UP).time_for(up_bytes)
        elif route.bottlenecks:  # the shares stay as they were forecast, so no rate can be checked
            down_s, _, up_s = task.intended.in_order
            task = replace(task, route=replace(route, has_uncertain_shares=True))
        else:
            intended, transfers = time_alone(route, task.payload, training_s, task.outages)
            return replace(task, intended=intended, transfers=transfers)
        return replace(task, intended=Phases(down_s, training_s, up_s))

    def _slowdown(self, task: Task) -> float:
        return task.intended.training_s / self.host.step_cpu_s


class AppProber(Prober):
    """Measures an app with two whole tasks on each worker: the first warms it up, and the second is timed."""

    def __init__(self, federation: Federation, network: Network, trials: Sequence[Message]) -> None:
        super().__init__(federation, network)
        self._trials = [trials[worker % len(trials)] for worker in range(self._workers)]
        self._upload_bytes: list[int] = []

    @property
    def payload(self) -> Payload:
        download_bytes = wire.size_on_link(self._trials[0])
        return Payload(download_bytes, round(statistics.median(self._upload_bytes)))

    def _warm_ups(self) -> list[list[Message]]:
        return [self._trials]

    def _measure_host(self, limits: Limits, by_cgroup: bool) -> Host:
        percent = _TRIAL_QUOTA_PERCENT if by_cgroup else None
        accounts, moving_s = self._run_under_quota(self._trials, limits, percent)
        typical = self._machines.slowest_median
        return AppHost(
            cores=self._cores,
            task_cpu_s=max(0.0, typical(each.training_cpu_s - each.app_cpu_s for each in accounts)),
            step_cpu_s=max(MIN_TASK_CPU_S, typical(each.app_cpu_s for each in accounts)),
            byte_cpu_s=self._byte_cpu_s(moving_s, self.payload),
        )

    def _check_reply(self, message: Message, result: TurnResult) -> Finished:
        reply, device = take_reply(message, result), message.metadata.dst_node_id
        if result.ending is Ending.STOPPED:
            raise InputError(f"The ClientApp ran past its timeout in a trial task as device {device}.")
        if reply.has_error() or result.account is None:
            reason = str(reply.error.reason).rstrip(".")
            hint = _NO_INTERNET if self._deployment.shape_links else ""
            text = f"The ClientApp failed a trial task as device {device}: {reason}.{hint}"
            raise TrialError(text, message, reply)
        self._upload_bytes.append(result.uploaded_bytes)
        return result.account
