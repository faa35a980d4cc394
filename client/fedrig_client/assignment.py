"""Runs one task on a worker: it downloads, trains and uploads, and carries on after each outage."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import grpc

from fedrig_client.fetching import StateCourier
from fedrig_client.pacing import Pacer, TrainingStopped
from fedrig_client.runner import OutOfMemoryError, Packed, Runner, Work
from fedrig_client.uplink import Stream, Uplink
from fedrig_core.devices.outages import Outages
from fedrig_core.errors import FedrigError
from fedrig_core.failures import describe_failure
from fedrig_core.net import flower_internals, rig_pb2, wire
from fedrig_core.net.arrivals import Arrivals
from fedrig_core.net.pace import shape_from_message
from fedrig_core.net.rig_pb2 import Chunk, FromWorker, Signal, StateRequest
from fedrig_core.net.shaper import PeerLink
from fedrig_core.net.sockets import TcpWatch
from fedrig_core.net.transfer import Sender, TaskClock

T = TypeVar("T")

_RETRY_S = 0.02


@dataclass(frozen=True)
class Session:
    """Holds what a worker's tasks share while it is attached to one server."""

    runner: Runner
    uplink: Uplink
    training_thread: Executor
    send: Callable[[FromWorker], None]
    courier: StateCourier | None  # None if the runner's folder of state is the one that counts


class _BrokenStreamError(Exception):
    pass


class Assignment:
    """Runs one offered task in the background, and reports each phase to the server."""

    def __init__(self, task_id: str, offer: rig_pb2.Offer, session: Session) -> None:
        self.task_id = task_id
        self._offer = offer
        self._session = session
        self._state_request = StateRequest(task_id=task_id, ticket=offer.ticket)
        self._envelope_message = flower_internals.from_bytes(offer.envelope.message)
        self._device = self._envelope_message.metadata.dst_node_id
        self._started: asyncio.Future[float] = asyncio.get_running_loop().create_future()
        self._received: deque[bytes] = deque()
        self._received_bytes = 0
        self._has_downloaded = False
        pace = offer.pace
        shapes = shape_from_message(pace.uplink), shape_from_message(pace.downlink)
        self._link = PeerLink(*shapes, is_shared=pace.is_shared)
        self._arrivals, self._watch = Arrivals(), TcpWatch() if pace.observes else None
        self._stream: tuple[Stream, int] | None = None  # with how much of the upload the server has
        self._attempt: asyncio.Future[object] | None = None
        self._pacer: Pacer | None = None
        self._computing: asyncio.Future[Packed] | None = None
        self._began_cpu_s = time.process_time()
        self._running = asyncio.create_task(self._run())

    def start(self) -> None:
        self._started.set_result(time.perf_counter())

    def set_online(self, is_online: bool) -> None:
        self._session.runner.set_paused(not is_online)
        if not is_online:
            self._stream = None
            if self._attempt is not None:
                self._attempt.cancel()

    async def end(self, state_draft: str) -> rig_pb2.Finished:
        """Stops the task and returns what it used. Training ends after its current step, or is killed."""
        self._running.cancel()
        if self._pacer is not None:
            self._pacer.stop()
        if self._computing is not None and not self._computing.done():
            self._session.runner.abandon()
        self._session.runner.set_paused(False)
        self._session.uplink.disconnect()
        pending = [each for each in (self._running, self._computing) if each is not None]
        await asyncio.gather(*pending, return_exceptions=True)
        account = self._pacer.account() if self._pacer else rig_pb2.Finished()
        account.task_cpu_s = time.process_time() - self._began_cpu_s
        account.downloaded_bytes = self._received_bytes
        if self._watch is not None:
            account.arrival_times_s.extend(time_s for time_s, _ in self._arrivals.points)
            account.arrived_bytes.extend(size for _, size in self._arrivals.points)
            if (counters := self._watch.total) is not None:
                account.tcp.CopyFrom(counters.to_message())
        self._session.runner.add_to(account)
        if self._computing is not None:
            await self._on_training_thread(
                lambda: self._session.runner.conclude(self._envelope_message, state_draft)
            )
        if state_draft and self._session.courier is not None:
            await self._session.courier.store(self._device, self._state_request, state_draft)
        return account

    async def _run(self) -> None:
        try:
            await self._prepare()
            spans = tuple((span.leaves_s, span.returns_s) for span in self._offer.pace.outages)
            await self._work(TaskClock(await self._started, Outages(spans)))
        except OutOfMemoryError:
            self._send(FromWorker(out_of_memory=Signal()))
        except Exception as error:
            reason = str(error) if isinstance(error, FedrigError) else repr(error)
            self._send(FromWorker(failure=reason[:2000]))

    async def _prepare(self) -> None:
        """Loads the device and connects, off the clock. The server starts the clock on the connection."""
        pace = self._offer.pace
        if self._session.courier is not None:
            await self._session.courier.fetch(self._device, self._state_request)
        idle_bytes = await self._on_training_thread(lambda: self._session.runner.prepare(self._device))
        if idle_bytes is not None:
            self._send(FromWorker(idle_bytes=idle_bytes))
        await self._session.uplink.configure(self._link if pace.by_tc else None, self._watch)
        await self._retry_through_outages(self._connect)

    async def _work(self, clock: TaskClock) -> None:
        pace = self._offer.pace
        await self._retry_through_outages(partial(self._download, clock))
        self._send(FromWorker(downloaded=Signal()))
        work = Work(self._offer, clock, clock.now_s())
        pacer = self._pacer = Pacer(clock, work.began_s, pace.training_s)
        compute = partial(self._session.runner.compute, work, self._received, pacer)
        self._computing = self._on_training_thread(lambda: pacer.run(compute))
        envelope, values = await asyncio.shield(self._computing)
        self._send(FromWorker(computed=envelope))
        await pacer.hold_until_due()
        self._send(FromWorker(uploading=Signal()))
        sender, since_s = Sender(values, self._link.outgoing, pace.by_tc, pace.setup_s), clock.now_s()

        async def upload() -> None:
            stream, offset = await self._connect()
            async for chunk in sender.chunks(clock, since_s, offset, self._session.uplink.follow):
                await stream.write(chunk)
            await _read(stream)  # nothing more comes: the server ends the task, or the connection breaks

        await self._retry_through_outages(upload)

    async def _retry_through_outages(self, operation: Callable[[], Awaitable[object]]) -> None:
        """Runs `operation` until it succeeds, on a new connection each time that the link comes back."""
        # An attempt that breaks just as the task is cancelled takes the cancellation with it.
        while not self._running.cancelling():
            await self._session.uplink.online.wait()
            self._attempt = asyncio.ensure_future(operation())
            try:
                await self._attempt
                return
            except asyncio.CancelledError:
                pass  # by an outage, or else the loop ends
            except (grpc.RpcError, asyncio.InvalidStateError, _BrokenStreamError):
                await asyncio.sleep(_RETRY_S)
            self._stream = None
        raise asyncio.CancelledError

    async def _connect(self) -> tuple[Stream, int]:
        if self._stream is None:
            stream = self._session.uplink.connect()
            await stream.write(
                Chunk(
                    task_id=self.task_id,
                    ticket=self._offer.ticket,
                    received_bytes=self._received_bytes,
                    received_all=self._has_downloaded,
                )
            )
            self._stream = stream, (await _read(stream)).received_bytes
        return self._stream

    async def _download(self, clock: TaskClock) -> None:
        stream, _ = await self._connect()
        while not self._has_downloaded:
            chunk = await _read(stream)
            self._received.append(data := chunk.data)
            self._received_bytes += len(data)
            self._arrivals.note(clock.online_s(), self._received_bytes)
            self._has_downloaded = chunk.last
            if self._received_bytes > wire.link_bytes(self._offer.envelope):
                raise FedrigError("the server sent more than the task holds")

    def _on_training_thread(self, call: Callable[[], T]) -> asyncio.Future[T]:
        def guarded() -> T:
            try:
                return call()
            except BaseException as error:
                # asyncio would lose the others, and the server would wait for ever.
                if isinstance(error, Exception | TrainingStopped) and not isinstance(error, StopIteration):
                    raise
                raise FedrigError(describe_failure(error, ())) from error

        return asyncio.get_running_loop().run_in_executor(self._session.training_thread, guarded)

    def _send(self, message: FromWorker) -> None:
        message.task_id = self.task_id
        self._session.send(message)


async def _read(stream: Stream) -> Chunk:
    chunk = await stream.read()
    if not isinstance(chunk, Chunk):
        raise _BrokenStreamError
    return chunk
