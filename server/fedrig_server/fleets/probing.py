"""Before a networked run: trial tasks, which show what works here and what a task costs."""

import concurrent.futures
import statistics
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from flwr.app import Message, MessageType, RecordDict

from fedrig_core.errors import FedrigError
from fedrig_core.learning.cores import usable_cores
from fedrig_core.net.rig_pb2 import Finished
from fedrig_core.net.tc_commands import Shape
from fedrig_core.record.events import Enforcement
from fedrig_server.federation import Federation
from fedrig_server.fleets.enforcement import Site, settle, try_quotas, try_shaping
from fedrig_server.fleets.host import HOST_SHARE, MAX_WALL_BYTES_PER_S, Host
from fedrig_server.flower.learner import StrategyLearner
from fedrig_server.network.grid import GrpcGrid, take_reply
from fedrig_server.network.limits import Limits, Quota

_CALIBRATION_WALL_S = 1.5
_MAX_CALIBRATION_STEPS = 200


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
        self._check_registrations()
        host, quota_held = self._measure_host(by_tc, by_cgroup=not cpu_problem and wanted.cpu != "pacing")
        if not cpu_problem and not quota_held:
            cpu_problem = "Docker took a CPU quota, but the worker's cgroup does not show it"
        by_cgroup = settle("cpu", wanted.cpu, cpu_problem, self._warn)
        return Enforcement("cgroup" if by_cgroup else "pacing", "tc" if by_tc else "pacing"), host

    def _check_registrations(self) -> None:
        """A worker with other data than the server's would give wrong numbers that look right."""
        messages = [Message(RecordDict(), device, MessageType.QUERY) for device in self._devices]
        for device, (reply, _) in zip(self._devices, self._run(messages, Limits()), strict=True):
            stated, known = (
                reply.content["metrics"]["num-examples"],
                self._federation.population.train_counts[device],
            )
            if stated != known:
                raise FedrigError(
                    f"A worker holds {stated!r} samples for device {device}, and the server {known}. "
                    "Give both the same FEDRIG_DATA."
                )

    def _measure_host(self, by_tc: bool, by_cgroup: bool) -> tuple[Host, bool]:
        """Also whether every worker's cgroup showed the quota that was asked for."""
        share = min(0.5, HOST_SHARE * self._cores / self._workers)
        rate = min(MAX_WALL_BYTES_PER_S, share * 1e8)
        shaped = Limits(Shape(rate), Shape(rate), by_tc)
        self._train(1, Limits())
        server_cpu_s = time.process_time()
        single = self._train(1, shaped)
        server_cpu_s = (time.process_time() - server_cpu_s) / self._workers
        single_s = statistics.median(each.training_cpu_s for each in single)
        moving_s = server_cpu_s + statistics.median(each.task_cpu_s - each.training_cpu_s for each in single)

        percent = max(1, round(100 * share))
        steps = max(4, min(_MAX_CALIBRATION_STEPS, round(_CALIBRATION_WALL_S * share / single_s)))
        quota = Quota(percent, lift_after_s=60) if by_cgroup else None
        many = self._train(steps, replace(shaped, quota=quota, training_s=_CALIBRATION_WALL_S))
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

    def _train(self, steps: int, limits: Limits) -> list[Finished]:
        self._learner.configure(1, self._devices)
        messages = [self._learner.message_for(device, "trial", steps) for device in self._devices]
        return [account for _, account in self._run(messages, limits)]

    def _run(self, messages: list[Message], limits: Limits) -> Iterator[tuple[Message, Finished]]:
        futures = [
            self._grid.submit(uuid.uuid4().hex, message, limits, worker=worker, keep_state=False)
            for worker, message in enumerate(messages)
        ]
        concurrent.futures.wait(futures)
        for message, future in zip(messages, futures, strict=True):
            result = future.result()
            reply = take_reply(message, result)
            if reply.has_error() or result.account is None:
                raise FedrigError(f"Worker {result.worker} could not do a trial task: {reply.error.reason}")
            yield reply, result.account
