"""Runs trial tasks before a networked run, to learn which limits work here and what a task costs."""

import asyncio
import math
import time
import uuid
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial

from flwr.app import Message

from fedrig_core.devices.task import Ending, Payload
from fedrig_core.errors import FedrigError
from fedrig_core.learning.cores import usable_cores
from fedrig_core.net.rig_pb2 import Finished
from fedrig_core.net.tc_commands import Shape
from fedrig_core.record.events import Enforcement
from fedrig_server.federation import Federation
from fedrig_server.fleets.attaching import Network
from fedrig_server.fleets.emulation import Emulation, TaskEndpoint
from fedrig_server.fleets.enforcement import find_quota_problem, find_shaping_problem, kernel_enforces
from fedrig_server.fleets.host import HOST_SHARE, MAX_WALL_BYTES_PER_S, Host
from fedrig_server.fleets.link_means import LinkMeans
from fedrig_server.fleets.machines import Machines
from fedrig_server.network.limits import Limits
from fedrig_server.network.remote import RemoteWorker
from fedrig_server.network.turn_result import TurnResult
from fedrig_server.quotas.client import QuotaError
from fedrig_server.waiting import result_of, wait_for_futures

MIN_TASK_CPU_S = 1e-3  # Windows counts CPU time in ticks of 16 ms, so a small task reads as none
_AMPLE_MEMORY_BYTES = 2**40
_QUOTA_NOT_SHOWN = "a CPU quota was accepted, but the worker's cgroup does not show it"


class Prober(ABC):
    """Runs trial tasks on every worker at once. They warm the workers up, and change no state."""

    def __init__(self, federation: Federation, network: Network) -> None:
        self._federation = federation
        self._grid, self._deployment, self._record = network.grid, network.deployment, network.record
        real = federation.population.real
        self._numbers = [each for each in range(len(self._grid.hub.workers)) if each not in real]
        self._workers = len(self._numbers)
        most_cores = federation.experiment.fleet.cores
        self._server_cores = usable_cores(most_cores)
        hellos = [worker.hello for number in self._numbers if (worker := self._grid.hub.workers[number])]
        self._machines = Machines(hellos, self._server_cores)
        self._cores = min(self._machines.cores(), most_cores or math.inf)
        self._share = min(0.5, HOST_SHARE * self._cores / self._workers)  # of a core, for each worker
        self._quota_problem = ""
        self._links = LinkMeans(federation, network.grid, network.record)
        self._congestion_controls: set[str] = set()  # as the trials' sockets showed them

    @abstractmethod
    def _warm_ups(self) -> list[list[Message]]:
        """Each holds a message for every worker. The last are training tasks."""

    @abstractmethod
    def _measure_host(self, limits: Limits, by_cgroup: bool) -> Host:
        """Measures the CPU costs, with trials that are held to `limits`."""

    @abstractmethod
    def _check_reply(self, message: Message, result: TurnResult) -> Finished: ...

    def probe(self, endpoint: TaskEndpoint) -> Emulation:
        """Returns what holds `endpoint`'s tasks to the limits that work here."""
        federation, grid, warn = self._federation, self._grid, self._record.warn
        wanted = federation.experiment.fleet
        where = "this machine" if self._machines.count == 1 else f"their {self._machines.count} machines"
        self._record.inform(f"Running trial tasks, which warm the workers up and measure {where}.")
        link_problem = result_of(grid.spawn(find_shaping_problem(federation, grid, self._deployment)))
        by_tc = kernel_enforces("link", wanted.link, link_problem, warn)
        self._links.prepare(link_problem)
        grid.off_the_clock = replace(grid.off_the_clock, by_tc=by_tc)  # which undoes the last task's shape
        helper_problem = result_of(grid.spawn(find_quota_problem(grid, self._deployment)))
        for messages in self._warm_ups():
            self._run(messages, Limits(observes=by_tc))
        means = self._links.conclude(self._congestion_controls)
        rate = min(MAX_WALL_BYTES_PER_S, self._share * 1e8)
        shaped = Limits(Shape(rate), Shape(rate), by_tc)
        host = self._measure_host(shaped, by_cgroup=not helper_problem and wanted.cpu != "pacing")
        by_cgroup = kernel_enforces("cpu", wanted.cpu, helper_problem or self._quota_problem, warn)
        delay_s = grid.quotas.delay_s if grid.quotas else 0.0
        host = replace(host, server_cores=self._server_cores, quota_delay_s=delay_s)
        memory_bytes = self._enforceable_memory(helper_problem, by_tc)
        trials = [each[0] for each in self._warm_ups()]
        grid.hub.check_newcomer = partial(self._check_newcomer, by_tc, not helper_problem, trials)
        enforcement = Enforcement("cgroup" if by_cgroup else "pacing", "tc" if by_tc else "pacing")
        class_of = federation.population.class_of
        return Emulation(grid, endpoint, host, enforcement, class_of, self._record.log, memory_bytes, means)

    def _enforceable_memory(self, problem: str, by_tc: bool) -> dict[str, int]:
        if not (memory_bytes := self._federation.memory_bytes):
            return {}
        try:
            if not problem:
                self._run(self._warm_ups()[-1], Limits(by_tc=by_tc, memory_bytes=_AMPLE_MEMORY_BYTES))
                return memory_bytes
        except QuotaError as error:
            problem = str(error)
        self._record.warn(self._federation.memory_warning(problem))
        return {}

    async def _check_newcomer(
        self, by_tc: bool, has_helper: bool, trials: list[Message], worker: RemoteWorker
    ) -> None:
        """A worker that joins a run is checked and warmed up too, or a device would be blamed for it."""
        if by_tc and worker.hello.shaping_problem:
            raise FedrigError(f"A new worker cannot shape its link: {worker.hello.shaping_problem}.")
        if by_tc:
            await self._links.prepare_newcomer(worker)
        if has_helper and self._grid.quotas is not None:
            await self._grid.quotas.lift(worker.hello.hostname)
        for message in trials:
            result = await self._grid.run_trial(worker, message, self._grid.off_the_clock)
            if result.ending is not Ending.WORKER_LOST:
                self._check_reply(message, result)

    @staticmethod
    def _byte_cpu_s(moving_s: float, payload: Payload) -> float:
        # The floor on the size keeps a tiny model's fixed costs from counting as costs per byte.
        return moving_s / max(payload.download_bytes + payload.upload_bytes, 2e6)

    def _run_under_quota(
        self, messages: list[Message], limits: Limits, percent: int | None
    ) -> tuple[list[Finished], float]:
        """Does `_run` with every worker held to `percent` of a CPU, and checks that their cgroups show it."""
        if percent is None:
            return self._run(messages, limits)
        result_of(self._grid.spawn(self._set_quotas(percent)))
        accounts, moving_s = self._run(messages, limits)
        result_of(self._grid.spawn(self._set_quotas(None)))
        has_held = all(abs(100 * each.quota_cpus - percent) < 1 for each in accounts)
        self._quota_problem = "" if has_held else _QUOTA_NOT_SHOWN
        return accounts, moving_s

    async def _set_quotas(self, percent: int | None) -> None:
        quotas, names = self._grid.quotas, [worker.hello.hostname for worker in self._grid.hub.emulating]
        assert quotas is not None
        await asyncio.gather(*(quotas.set(name, percent) for name in names))
        await asyncio.gather(*map(quotas.settle, names))  # the cgroups will show any that has not

    def _run(self, messages: list[Message], limits: Limits) -> tuple[list[Finished], float]:
        """One message on each worker. Also the CPU seconds that moving one cost, on both ends together."""
        usual = self._grid.off_the_clock
        limits = replace(limits, patience_s=usual.patience_s, online_budget_s=usual.online_budget_s)
        cpu_s = time.process_time()
        futures = [
            self._grid.submit(uuid.uuid4().hex, message, limits, worker=worker, keep_state=False)
            for worker, message in zip(self._numbers, messages, strict=True)
        ]
        wait_for_futures(futures)
        results = [future.result() for future in futures]
        server_cpu_s = (time.process_time() - cpu_s) / self._workers
        self._congestion_controls.update(*(each.tcp.congestion_controls for each in results if each.tcp))
        accounts = [self._check_reply(*pair) for pair in zip(messages, results, strict=True)]
        return accounts, server_cpu_s + self._machines.slowest_median(
            each.task_cpu_s - each.training_cpu_s for each in accounts
        )
