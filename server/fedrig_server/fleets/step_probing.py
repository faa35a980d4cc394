"""Measures the workers with trial tasks of fedrig's own client, which can be given any number of steps."""

import statistics

import numpy as np
from flwr.app import Message, MessageType, RecordDict

from fedrig_core.errors import FedrigError
from fedrig_core.net.records import Order
from fedrig_core.net.rig_pb2 import Finished
from fedrig_core.record.events import Enforcement, NetworkMeans
from fedrig_server.federation import Federation
from fedrig_server.fleets.attaching import Network
from fedrig_server.fleets.emulation import Emulation, TaskEndpoint
from fedrig_server.fleets.host import Host
from fedrig_server.fleets.probing import MIN_TASK_CPU_S, Prober
from fedrig_server.network.grid import take_reply
from fedrig_server.network.limits import Limits
from fedrig_server.network.turn_result import TurnResult
from fedrig_server.trainers.messages import TaskMessages

_CALIBRATION_WALL_S = 0.8
_MIN_CALIBRATION_STEPS, _MAX_CALIBRATION_STEPS = 5, 200


def emulate(federation: Federation, network: Network, endpoint: TaskEndpoint) -> Emulation:
    """Tries the workers out, and returns what holds their tasks to the limits that work here."""
    if federation.experiment.workers:
        return StepProber(federation, network).probe(endpoint)
    # A run of boards alone has nothing to measure.
    is_paced = "link" in federation.experiment.fleet.boards_follow
    enforcement, host = Enforcement("none", "pacing" if is_paced else "none"), Host(0, 0.0, 0.0, 0.0)
    class_of = federation.population.class_of
    return Emulation(
        network.grid, endpoint, host, enforcement, class_of, network.record.log, {}, NetworkMeans()
    )


class StepProber(Prober):
    """Finds the CPU cost of a step and of a task, from a trial of one step and a trial of many."""

    def __init__(self, federation: Federation, network: Network) -> None:
        super().__init__(federation, network)
        algorithm, model = federation.algorithm, federation.initial_model
        self._messages = TaskMessages(algorithm, federation.layout, model, network.record.warn)
        self._broadcast = algorithm.broadcast(model, 1)
        # The largest devices, whose batches are full.
        by_size: list[int] = np.argsort(-federation.population.train_counts).tolist()
        emulated = [device for device in by_size if device not in federation.population.real]
        self._devices = emulated[: self._workers]

    def _warm_ups(self) -> list[list[Message]]:
        queries = [Message(RecordDict(), device, MessageType.QUERY) for device in self._devices]
        return [queries, self._trial_messages(1)]

    def _check_reply(self, message: Message, result: TurnResult) -> Finished:
        """A worker with other data than the server's would give wrong numbers that look right."""
        reply, device = take_reply(message, result, needs_arrays=False), message.metadata.dst_node_id
        if reply.has_error() or result.account is None:
            raise FedrigError(f"Worker {result.worker} could not do a trial task: {reply.error.reason}")
        stated = reply.content["metrics"]["num-examples"]
        known = self._federation.population.train_counts[device]
        if message.metadata.message_type == MessageType.QUERY and stated != known:
            raise FedrigError(
                f"A worker holds {stated!r} samples for device {device}, and the server {known}. "
                "Its copy of the data is damaged: delete it from that worker's FEDRIG_DATA."
            )
        return result.account

    def _measure_host(self, limits: Limits, by_cgroup: bool) -> Host:
        single, moving_s = self._run(self._trial_messages(1), limits)
        single_s = max(MIN_TASK_CPU_S, self._machines.slowest_median(each.training_cpu_s for each in single))

        percent = max(1, round(100 * self._share)) if by_cgroup else None
        fitting = round(_CALIBRATION_WALL_S * self._share / single_s)
        steps = max(_MIN_CALIBRATION_STEPS, min(_MAX_CALIBRATION_STEPS, fitting))
        # Only its training is measured. A quota spreads the steps out, so the reply can be due sooner.
        paced = Limits(by_tc=limits.by_tc, training_s=_CALIBRATION_WALL_S / (2 if by_cgroup else 1))
        many, _ = self._run_under_quota(self._trial_messages(steps), paced, percent)
        many_s = self._machines.slowest_median(each.training_cpu_s for each in many)
        head = statistics.median(self._federation.planner.head_steps(device) for device in self._devices)
        # A step costs at least a quarter of the one-step task, whatever noise says.
        step_s = max(single_s / (head + 4), min((many_s - single_s) / (steps - 1), many_s / (head + steps)))
        return Host(
            cores=self._cores,
            task_cpu_s=max(0.0, single_s - (head + 1) * step_s),
            step_cpu_s=step_s,
            byte_cpu_s=self._byte_cpu_s(moving_s, self._federation.first_payload()),
        )

    def _trial_messages(self, steps: int) -> list[Message]:
        class_of = self._federation.population.class_of
        return [
            self._messages.write(Order("trial", 1, "", steps, 0, class_of[device]), self._broadcast, device)
            for device in self._devices
        ]
