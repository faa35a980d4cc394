"""Runs and times one task on one worker, which is called a turn.

The task is prepared off the clock, and then its phases are timed by the server's own clock:

offer → connection → start → downloaded → computed → uploading → last chunk → end → finished
                     |-download-|------- training -------|---upload---|
"""

import asyncio
import math
import secrets
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import grpc
from flwr.app import Message

from fedrig_core.devices.task import Ending
from fedrig_core.errors import FedrigError
from fedrig_core.links.rates import Rates
from fedrig_core.net import rig_pb2, wire
from fedrig_core.net.iproute import TcError
from fedrig_core.net.rig_pb2 import Chunk, Envelope, FromWorker, Signal, ToWorker
from fedrig_core.net.shaper import Shaper
from fedrig_core.net.state_files import draft_path, state_path
from fedrig_core.net.transfer import Sender, TaskClock
from fedrig_core.record import flower_warnings
from fedrig_core.record.events import Progress
from fedrig_server.clock_jumps import ClockJumps
from fedrig_server.network.limits import Limits, Quota
from fedrig_server.network.memory import MemoryLimit
from fedrig_server.network.observer import Observer
from fedrig_server.network.remote import RemoteWorker
from fedrig_server.network.turn_result import SpooledReply, TurnResult
from fedrig_server.quotas.client import QuotaClient, QuotaError
from fedrig_server.security.certificates import Holder

Exchange = grpc.aio.ServicerContext[Chunk, Chunk]
StartingGate = Callable[[], Awaitable[float]]  # waits until other turns are ready, and gives their start
PhaseListener = Callable[[Progress, float], None]  # hears of each phase, and the online wall time so far


class Turn:
    """Takes one task through its download, training and upload on a worker, under the task's limits."""

    def __init__(
        self,
        task_id: str,
        message: Message,
        limits: Limits,
        spool: Path,
        state_dir: Path | None,
        max_upload_bytes: float,
        clock_jumps: ClockJumps,
        watcher: PhaseListener | None = None,
    ) -> None:
        self._watcher = watcher
        self._clock_jumps = clock_jumps
        self._id = task_id
        self._ticket = secrets.token_bytes(16)
        self._worker: RemoteWorker | None = None
        self._envelope, values = wire.pack(message)
        self._sender = Sender(values, limits.downlink, limits.by_tc, limits.setup_s)
        self._limits = limits
        self._stop_after_s = limits.online_budget_s
        self._spool = spool
        self._state_dir = state_dir  # None if the task is to change no state
        self.device = message.metadata.dst_node_id
        self.state_draft = ""  # the name of the state that the worker is to keep, once it has arrived
        self._max_upload_bytes = max_upload_bytes
        self._connected, self._started, self._downloaded, self._computed = (asyncio.Event() for _ in range(4))
        self._over, self._finished = asyncio.Event(), asyncio.Event()
        self._clock = TaskClock(math.inf, limits.outages)
        self._marks_s: list[float] = []  # the ends of the download and of training
        self._arrived_s: float | None = None
        self._reply: Envelope | None = None
        self._uploaded_bytes = 0
        self._upload: BinaryIO | None = None
        self._account: rig_pb2.Finished | None = None
        self._is_lost = self._is_out_of_memory = False
        self._memory = MemoryLimit(limits.memory_bytes, wire.link_bytes(self._envelope))
        self._observer = Observer(wire.link_bytes(self._envelope)) if limits.observes else None
        self._failure: BaseException | None = None
        self._serving: asyncio.Task[None] | None = None

    async def play(
        self,
        worker: RemoteWorker,
        shaper: Shaper | None,
        quotas: QuotaClient | None,
        gate: StartingGate | None,
    ) -> TurnResult:
        self._worker, worker.listener = worker, self._on_message
        jumps = self._clock_jumps.count()
        if not worker.is_attached:
            self._on_message(None)
        try:
            if quotas is not None and not await quotas.settle(worker.hello.hostname):
                worker.dismiss("the CPU quota of its last task has not been lifted")
            with self._spool.open("wb") as self._upload:
                await worker.shape_link(shaper if self._limits.by_tc else None, self._limits.for_server())
                offer = rig_pb2.Offer(
                    envelope=self._envelope, pace=self._limits.for_worker(), ticket=self._ticket
                )
                worker.send(ToWorker(task_id=self._id, offer=offer))
                await self._expect(self._connected)
                if self._limits.memory_bytes is not None:
                    await self._expect(self._memory.is_known)
                    await self._ask_quota_helper(self._memory.impose(quotas, worker.hello.hostname))
                origin_s = await gate() if gate else time.perf_counter()
                self._clock = TaskClock(origin_s, self._limits.outages)
                stopped_s = await self._run_timed(worker, quotas)
            ends_s = self._phase_ends_s(stopped_s)
            has_arrived = ends_s[-1] <= self._limits.online_budget_s and self._has_arrived
            if self._watcher:
                self._watcher("arrived" if has_arrived else "stopped", ends_s[-1])
            self._read_counters()
            await self._ask_quota_helper(self._memory.lift(quotas, worker.hello.hostname))
            draft = self.state_draft = secrets.token_hex(8) if has_arrived and self._state_dir else ""
            worker.send(ToWorker(task_id=self._id, end=rig_pb2.End(state_draft=draft)))
            await self._expect(self._finished)
            await self._clear_link(worker, has_arrived)
        finally:
            worker.listener = None
        if self._failure is not None:
            raise self._failure
        if self._account is not None and (has_arrived or self._is_out_of_memory):
            self._memory.check(self._account)
        if draft and self._state_dir:
            self._commit_or_drop_state(self._state_dir, draft)
        result = self._with_observations(self._result(worker.number, ends_s, has_arrived))
        return replace(result, clock_jumped=self._clock_jumps.count() > jumps)

    def stop(self) -> None:
        self._connected.set()
        self._over.set()

    def fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._wake_all()

    def stop_after(self, online_s: float) -> None:
        self._stop_after_s = min(self._stop_after_s, online_s)
        if self._started.is_set():
            asyncio.get_running_loop().call_later(self._clock.remaining_s(0.0, online_s), self._over.set)

    def is_for(self, ticket: bytes, holder: Holder | None) -> bool:
        """Whether a connection comes from the worker that was offered this task. Its id is no secret."""
        worker = self._worker
        return worker is not None and worker.holder == holder and secrets.compare_digest(ticket, self._ticket)

    async def serve(self, exchange: Exchange, opening: Chunk) -> None:
        """Carry the task over a new connection, which replaces any earlier one."""
        if self._serving is not None:
            self._serving.cancel()
        if self._observer is not None:
            self._observer.add_connection(exchange.peer())
        if not self._over.is_set():
            serving = self._serving = asyncio.create_task(self._transfer(exchange, opening))
            try:
                await asyncio.wait([serving])
            finally:
                serving.cancel()

    async def _run_timed(self, worker: RemoteWorker, quotas: QuotaClient | None) -> float:
        """Returns when, on the task's clock, it ended."""
        worker.send(ToWorker(task_id=self._id, start=Signal()))
        self._started.set()
        self._enter("download", 0.0)
        outages = self._spawn(self._follow_outages(worker))
        limits, throttling = self._limits, None
        if quotas is not None and limits.quota is not None:
            throttling = self._spawn(self._throttle(quotas, worker.hello.hostname, limits.quota))
        try:
            await _wait(self._over, self._clock.remaining_s(0.0, self._stop_after_s))
            return self._clock.now_s()
        finally:
            for event in (self._over, self._downloaded, self._computed):
                event.set()
            for task in (outages, self._serving):
                if task is not None:
                    task.cancel()
            worker.stop_following()  # if the link opened now, late bytes would count as downloaded
            await asyncio.wait([task for task in (outages, throttling) if task is not None])

    async def _follow_outages(self, worker: RemoteWorker) -> None:
        for span in self._limits.outages.spans:
            for at_s, is_online in zip(span, (False, True), strict=True):
                await asyncio.sleep(at_s - self._clock.now_s())
                self._read_counters()
                await asyncio.shield(worker.set_online(is_online))

    def _follow(self, rates: Rates, now_s: Callable[[], float]) -> None:
        if self._worker is not None and not self._downloaded.is_set():
            try:
                self._worker.follow(rates, now_s)
            except TcError as error:
                self.fail(error)

    def _unfollow(self) -> None:
        assert self._worker is not None
        try:
            self._worker.unfollow()
        except TcError as error:
            self.fail(error)

    def _read_counters(self) -> None:
        if self._observer is not None:
            self._observer.read_counters()

    async def _clear_link(self, worker: RemoteWorker, has_arrived: bool) -> None:
        if self._observer is not None and self._limits.by_tc:
            self._observer.abort_connections()
        if self._limits.bottlenecks and not has_arrived and self._failure is None:
            await worker.clear_queues()

    async def _throttle(self, quotas: QuotaClient, hostname: str, quota: Quota) -> None:
        """Only training is throttled. The quota goes early enough for a slow start to be made up."""
        await self._downloaded.wait()
        if self._over.is_set():
            return
        await self._ask_quota_helper(quotas.set(hostname, quota.percent))
        await _wait(self._computed, self._clock.remaining_s(self._marks_s[0], quota.lift_after_s))
        await self._ask_quota_helper(quotas.set(hostname, None))

    async def _transfer(self, exchange: Exchange, opening: Chunk) -> None:
        with suppress(grpc.aio.BaseError, RuntimeError):  # the worker replaces a broken connection
            await exchange.write(Chunk(received_bytes=self._uploaded_bytes))
            self._connected.set()
            await self._started.wait()
            await self._clock.wait(self._clock.now_s(), 0.0)  # a stage may start while its device is away
            if not opening.received_all:
                async for chunk in self._sender.chunks(
                    self._clock, 0.0, opening.received_bytes, self._follow
                ):
                    await exchange.write(chunk)
            while isinstance(chunk := await exchange.read(), Chunk):
                now_s = self._clock.now_s()
                if self._limits.outages.finish_s(now_s, 0.0) > now_s:
                    return  # it slipped through while the link was being cut, and will be sent again
                self._receive(chunk, now_s)

    def _receive(self, chunk: Chunk, now_s: float) -> None:
        if self._over.is_set() or self._arrived_s is not None:
            return
        assert self._upload is not None
        self._uploaded_bytes += len(chunk.data)
        if self._observer is not None:
            self._observer.upload.note(self._limits.outages.online_s(now_s), self._uploaded_bytes)
        is_too_much = self._uploaded_bytes > self._max_upload_bytes
        try:
            if is_too_much:  # it ends here, and is malformed
                self._upload.truncate(0)
            else:
                self._upload.write(chunk.data)
        except OSError as error:
            self.fail(FedrigError(f"Cannot store an update in {self._spool.parent}: {error.strerror}."))
        if chunk.last or is_too_much:
            self._arrived_s = now_s
            self._check_arrival()

    def _on_message(self, message: FromWorker | None) -> None:
        if message is None:
            self._is_lost = True
            self._wake_all()
        elif message.HasField("failure"):
            self.fail(FedrigError(f"A worker failed: {message.failure}"))
        elif message.task_id != self._id:
            return
        elif message.HasField("finished"):
            self._account = message.finished
            for text in message.finished.flower_warnings[: flower_warnings.MAX_WARNINGS + 1]:
                flower_warnings.FLOWER_LOG.warning("%s", text)  # the run's record listens there
            self._finished.set()
        elif message.HasField("idle_bytes"):
            self._memory.set_idle_bytes(message.idle_bytes)
        elif self._over.is_set():
            return
        elif message.HasField("out_of_memory"):
            self._is_out_of_memory = True
            self._over.set()
        elif message.HasField("downloaded") and not self._marks_s:
            self._marks_s.append(self._clock.now_s())
            self._downloaded.set()
            self._unfollow()
            self._enter("training", self._marks_s[0])
        elif message.HasField("computed"):
            self._reply = message.computed
            self._computed.set()
        elif message.HasField("uploading") and len(self._marks_s) == 1 and self._reply is not None:
            self._marks_s.append(self._clock.now_s())
            self._check_arrival()
            self._enter("upload", self._marks_s[1])

    def _enter(self, phase: Progress, at_s: float) -> None:
        if self._watcher:
            self._watcher(phase, self._limits.outages.online_s(at_s))

    @property
    def _has_arrived(self) -> bool:
        """The control stream and the link race each other, so a small upload may land before its notice."""
        return self._arrived_s is not None and len(self._marks_s) == 2

    def _check_arrival(self) -> None:
        if self._has_arrived:
            self._over.set()

    def _phase_ends_s(self, stopped_s: float) -> list[float]:
        last_s = self._arrived_s if self._has_arrived and self._arrived_s is not None else stopped_s
        return [self._limits.outages.online_s(min(mark_s, last_s)) for mark_s in (*self._marks_s, last_s)]

    def _result(self, worker: int, ends_s: list[float], has_arrived: bool) -> TurnResult:
        size = None if self._reply is None else wire.link_bytes(self._reply)
        if has_arrived and not self._is_lost:
            assert self._reply is not None
            reply = SpooledReply(self._reply, self._spool)
            return TurnResult(
                Ending.ARRIVED, tuple(ends_s), self._uploaded_bytes, worker, self._account, reply, size
            )
        self._spool.unlink()
        reached_s = min(ends_s[-1], self._limits.online_budget_s)
        so_far_s = (*(end_s for end_s in ends_s[:-1] if end_s <= reached_s), reached_s)
        ending = Ending.WORKER_LOST if self._is_lost else Ending.STOPPED
        if self._is_out_of_memory and not self._is_lost:
            # Without a limit, it is the machine that ran out.
            ending = Ending.WORKER_LOST if self._limits.memory_bytes is None else Ending.OUT_OF_MEMORY
        return TurnResult(ending, so_far_s, self._uploaded_bytes, worker, self._account, None, size)

    def _with_observations(self, result: TurnResult) -> TurnResult:
        if (observer := self._observer) is None:
            return result
        return replace(
            result,
            download_progress=observer.download_progress(self._account, result.phase_ends_s),
            upload_progress=observer.upload_progress(result.phase_ends_s),
            tcp=observer.counters(self._account),
        )

    def _commit_or_drop_state(self, folder: Path, draft: str) -> None:
        with suppress(FileNotFoundError):  # the device has no state, or is a board, which keeps its own
            if self._is_lost:
                draft_path(folder, draft).unlink()
            else:
                draft_path(folder, draft).replace(state_path(folder, self.device))

    async def _expect(self, answer: asyncio.Event) -> None:
        jumps, patience_s = self._clock_jumps.count(), self._limits.patience_s
        if await _wait(answer, patience_s):
            return
        has_stood_still = self._clock_jumps.count() > jumps  # and so has the worker
        if has_stood_still and await _wait(answer, patience_s):
            return
        assert self._worker is not None
        is_shut_out = self._worker.holder is not None and answer is self._connected
        advice = ". Check that it can reach the port after the control port" if is_shut_out else ""
        self._worker.dismiss(f"it has not answered for {patience_s:g} s{advice}")

    async def _ask_quota_helper(self, request: Awaitable[None]) -> None:
        try:
            await request
        except QuotaError as error:
            assert self._worker is not None
            if not await self._worker.is_lost_soon():
                self.fail(error)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def check(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()) and not self._is_lost:
                self.fail(error)

        task = asyncio.create_task(work)
        task.add_done_callback(check)
        return task

    def _wake_all(self) -> None:
        for event in (self._connected, self._memory.is_known, self._over, self._finished):
            event.set()


async def _wait(event: asyncio.Event, timeout_s: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(timeout_s if math.isfinite(timeout_s) else None):
            await event.wait()
    return event.is_set()
