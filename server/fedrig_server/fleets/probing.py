"""Before a networked run: trial tasks, which show what works here and what a task costs."""

import statistics
import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from flwr.app import Message, MessageType, RecordDict

from fedrig_core.devices.task import Ending
from fedrig_core.errors import FedrigError
from fedrig_core.learning.cores import usable_cores
from fedrig_core.net.rig_pb2 import Finished
from fedrig_core.net.tc_commands import Shape
from fedrig_core.record.events import Enforcement
from fedrig_server.federation import Federation
from fedrig_server.fleets.enforcement import Site, set_all_quotas, settle, try_quotas, try_shaping
from fedrig_server.fleets.host import HOST_SHARE, MAX_WALL_BYTES_PER_S, Host
from fedrig_server.flower.learner import StrategyLearner
from fedrig_server.network.grid import GrpcGrid, take_reply
from fedrig_server.network.limits import Limits
from fedrig_server.network.remote import RemoteWorker
from fedrig_server.network.turn import TurnResult

_CALIBRATION_WALL_S = 1.5
_MAX_CALIBRATION_STEPS = 200
_MIN_TASK_CPU_S = 1e-3  # Windows counts CPU time in ticks of 16 ms, so a small task reads as none


class Prober:
    """Runs trial tasks on every worker at once. They warm the workers up, and change no state."""

    def __init__(
        self,
        federation: Federation,
        grid: GrpcGrid,
        learner: StrategyLearner,
        site: Site,
        warn: Callable[[str], None],
    ) -> None:
        self._federation = federation
        self._grid = grid
        self._learner = learner
        self._site = site
        self._warn = warn
        self._cores = usable_cores(federation.experiment.fleet.cores)
        self._workers = len(grid.hub.workers)
        # The largest devices, whose batches are full.
        self._devices: list[int] = np.argsort(-federation.population.train_counts)[: self._workers].tolist()

    def probe(self) -> tuple[Enforcement, Host]:
        grid, wanted = self._grid, self._federation.experiment.fleet
        link_problem = grid.spawn(try_shaping(self._federation, grid, self._site)).result()
        by_tc = settle("link", wanted.link, link_problem, self._warn)
        cpu_problem = grid.spawn(try_quotas(grid, self._site)).result()
        self._run([Message(RecordDict(), device, MessageType.QUERY) for device in self._devices], Limits())
        host, quota_held = self._measure_host(by_tc, by_cgroup=not cpu_problem and wanted.cpu != "pacing")
        if not cpu_problem and not quota_held:
            cpu_problem = "Docker took a CPU quota, but the worker's cgroup does not show it"
        by_cgroup = settle("cpu", wanted.cpu, cpu_problem, self._warn)
        grid.hub.vet = partial(self._vet, by_tc, by_cgroup, self._trial_messages(1)[0])
        return Enforcement("cgroup" if by_cgroup else "pacing", "tc" if by_tc else "pacing"), host

    async def _vet(self, by_tc: bool, by_cgroup: bool, trial: Message, worker: RemoteWorker) -> None:
        """A worker that joins a run is checked and warmed up too, or a device would be blamed for it."""
        if by_tc and worker.hello.shaping_problem:
            raise FedrigError(f"A new worker cannot shape its link: {worker.hello.shaping_problem}.")
        if by_cgroup and self._grid.quotas is not None:
            await self._grid.quotas.set(worker.hello.hostname, None)
        for message in (Message(RecordDict(), self._devices[0], MessageType.QUERY), trial):
            result = await self._grid.try_out(worker, message, Limits(by_tc=by_tc))
            if result.ending is not Ending.WORKER_LOST:
                self._check_reply(message, result)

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
        """Also whether every worker's cgroup showed the quota that was asked for."""
        share = min(0.5, HOST_SHARE * self._cores / self._workers)
        rate = min(MAX_WALL_BYTES_PER_S, share * 1e8)
        shaped = Limits(Shape(rate), Shape(rate), by_tc)
        self._run(self._trial_messages(1), Limits())
        single, server_cpu_s = self._run(self._trial_messages(1), shaped)
        single_s = max(_MIN_TASK_CPU_S, statistics.median(each.training_cpu_s for each in single))
        worker_cpu_s = statistics.median(each.task_cpu_s - each.training_cpu_s for each in single)
        moving_s = server_cpu_s / self._workers + worker_cpu_s

        percent = max(1, round(100 * share))
        steps = max(8, min(_MAX_CALIBRATION_STEPS, round(_CALIBRATION_WALL_S * share / single_s)))
        if by_cgroup:
            self._grid.spawn(set_all_quotas(self._grid, percent)).result()
        many, _ = self._run(self._trial_messages(steps), replace(shaped, training_s=_CALIBRATION_WALL_S))
        if by_cgroup:
            self._grid.spawn(set_all_quotas(self._grid, None)).result()
        many_s = statistics.median(each.training_cpu_s for each in many)
        head = statistics.median(self._federation.planner.head_steps(device) for device in self._devices)
        # A step costs at least a quarter of the one-step task, whatever noise says.
        step_s = max(single_s / (head + 4), min((many_s - single_s) / (steps - 1), many_s / (head + steps)))
        payload = self._federation.first_payload()
        host = Host(
            cores=self._cores,
            task_cpu_s=max(0.0, single_s - (head + 1) * step_s),
            step_cpu_s=step_s,
            # The floor on the size keeps a tiny model's fixed costs from counting as costs per byte.
            byte_cpu_s=moving_s / max(payload.download_bytes + payload.upload_bytes, 2e6),
        )
        return host, all(abs(100 * each.quota_cpus - percent) < 1 for each in many)

    def _trial_messages(self, steps: int) -> list[Message]:
        self._learner.configure(1, self._devices)
        return [self._learner.message_for(device, "trial", steps) for device in self._devices]

    def _run(self, messages: list[Message], limits: Limits) -> tuple[list[Finished], float]:
        """One message on each worker. Also the CPU seconds that moving them cost the server."""
        cpu_s = time.process_time()
        futures = [
            self._grid.submit(uuid.uuid4().hex, message, limits, worker=worker, keep_state=False)
            for worker, message in enumerate(messages)
        ]
        results = [future.result() for future in futures]
        cpu_s = time.process_time() - cpu_s
        return [self._check_reply(*pair) for pair in zip(messages, results, strict=True)], cpu_s
