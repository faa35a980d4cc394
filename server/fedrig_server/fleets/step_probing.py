"""Measures the workers with trial tasks of fedrig's own client, which can be given any number of steps."""

import statistics
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from flwr.app import Message, MessageType, RecordDict

from fedrig_core.errors import FedrigError
from fedrig_core.net.records import Order
from fedrig_core.net.rig_pb2 import Finished
from fedrig_core.record.events import Enforcement
from fedrig_server.federation import Federation
from fedrig_server.fleets.emulation import Emulation, TaskEndpoint
from fedrig_server.fleets.enforcement import Site, set_all_quotas
from fedrig_server.fleets.host import Host
from fedrig_server.fleets.probing import MIN_TASK_CPU_S, Prober
from fedrig_server.network.grid import GrpcGrid, take_reply
from fedrig_server.network.turn import TurnResult
from fedrig_server.run_folder import RunRecord
from fedrig_server.trainers.messages import TaskMessages
from fedrig_server.waiting import result_of

_CALIBRATION_WALL_S = 1.5
_MAX_CALIBRATION_STEPS = 200


def emulate(
    federation: Federation, grid: GrpcGrid, endpoint: TaskEndpoint, site: Site, record: RunRecord
) -> Emulation:
    """Tries the workers out, and returns what holds their tasks to the limits that work here."""
    if federation.experiment.workers:
        enforcement, host, memory_bytes = StepProber(federation, grid, site, record.warn).probe()
    else:  # only boards
        enforcement = Enforcement(
            "none", "pacing" if "link" in federation.experiment.fleet.boards_follow else "none"
        )
        host, memory_bytes = Host(0, 0.0, 0.0, 0.0), {}
    return Emulation(
        grid, endpoint, host, enforcement, federation.population.class_of, record.log, memory_bytes
    )


class StepProber(Prober):
    """Finds the CPU cost of a step and of a task, from a trial of one step and a trial of many."""

    def __init__(
        self, federation: Federation, grid: GrpcGrid, site: Site, warn: Callable[[str], None]
    ) -> None:
        super().__init__(federation, grid, site, warn)
        self._messages = TaskMessages(federation.algorithm, federation.layout, federation.initial_model, warn)
        self._broadcast = federation.algorithm.broadcast(federation.initial_model, 1)
        # The largest devices, whose batches are full.
        by_size: list[int] = np.argsort(-federation.population.train_counts).tolist()
        self._devices = [device for device in by_size if device not in federation.population.real][
            : self._workers
        ]

    def _warm_ups(self) -> list[list[Message]]:
        queries = [Message(RecordDict(), device, MessageType.QUERY) for device in self._devices]
        return [queries, self._trial_messages(1)]

    def _check_reply(self, message: Message, result: TurnResult) -> Finished:
        """A worker with other data than the server's would give wrong numbers that look right."""
        reply, device = take_reply(message, result), message.metadata.dst_node_id
        if reply.has_error() or result.account is None:
            raise FedrigError(f"Worker {result.worker} could not do a trial task: {reply.error.reason}")
        stated = reply.content["metrics"]["num-examples"]
        known = self._federation.population.train_counts[device]
        if message.metadata.message_type == MessageType.QUERY and stated != known:
            raise FedrigError(
                f"A worker holds {stated!r} samples for device {device}, and the server {known}. "
                "Give both the same FEDRIG_DATA."
            )
        return result.account

    def _measure_host(self, by_tc: bool, by_cgroup: bool) -> tuple[Host, bool]:
        share, shaped = self._share, self._shaped(by_tc)
        single, moving_s = self._run(self._trial_messages(1), shaped)
        single_s = max(MIN_TASK_CPU_S, statistics.median(each.training_cpu_s for each in single))

        percent = max(1, round(100 * share))
        steps = max(8, min(_MAX_CALIBRATION_STEPS, round(_CALIBRATION_WALL_S * share / single_s)))
        if by_cgroup:
            result_of(self._grid.spawn(set_all_quotas(self._grid, percent)))
        many, _ = self._run(self._trial_messages(steps), replace(shaped, training_s=_CALIBRATION_WALL_S))
        if by_cgroup:
            result_of(self._grid.spawn(set_all_quotas(self._grid, None)))
        many_s = statistics.median(each.training_cpu_s for each in many)
        head = statistics.median(self._federation.planner.head_steps(device) for device in self._devices)
        # A step costs at least a quarter of the one-step task, whatever noise says.
        step_s = max(single_s / (head + 4), min((many_s - single_s) / (steps - 1), many_s / (head + steps)))
        host = Host(
            cores=self._cores,
            task_cpu_s=max(0.0, single_s - (head + 1) * step_s),
            step_cpu_s=step_s,
            byte_cpu_s=self._byte_cpu_s(moving_s, self._federation.first_payload()),
        )
        return host, all(abs(100 * each.quota_cpus - percent) < 1 for each in many)

    def _trial_messages(self, steps: int) -> list[Message]:
        class_of = self._federation.population.class_of
        return [
            self._messages.write(Order("trial", 1, "", steps, 0, class_of[device]), self._broadcast, device)
            for device in self._devices
        ]
