"""The gRPC services that workers attach to, and who gets which worker. All of it runs on one event loop."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable

import grpc

from fedrig_core import __version__
from fedrig_core.errors import FedrigError, InputError
from fedrig_core.net import rig_pb2_grpc
from fedrig_core.net.rig_pb2 import Chunk, FromWorker, Hello, ToWorker, Welcome
from fedrig_core.net.transfer import KEEPALIVE_OPTIONS, PATIENT_OPTIONS
from fedrig_server.network.remote import RemoteWorker
from fedrig_server.network.turn import Exchange, Turn

ALL_LOST_TIMEOUT_S = 30
_EXCLUSIVE_PORT = ("grpc.so_reuseport", 0)  # or a second server would silently share the first one's port


class Hub(rig_pb2_grpc.ControlServicer, rig_pb2_grpc.TransferServicer):
    def __init__(self, worker_count: int, welcome: Welcome, warn: Callable[[str], None]) -> None:
        self.workers: list[RemoteWorker | None] = [None] * worker_count
        self.turns: dict[str, Turn] = {}
        self.failure: FedrigError | None = None  # of a worker, outside any task
        self.control_port = 0
        self.vet: Callable[[RemoteWorker], Awaitable[None]] | None = None  # each newcomer passes this first
        self._welcome = welcome
        self._warn = warn
        self._warned: set[str] = set()
        self._changed = asyncio.Event()
        self._last_loss_s = time.monotonic()
        self._servers: list[grpc.aio.Server] = []
        self._is_closing = False

    async def open(self, host: str, control_port: int) -> None:
        """Two servers, because keepalive suits the control stream and would kill a paused transfer."""
        control = grpc.aio.server(options=(*KEEPALIVE_OPTIONS, _EXCLUSIVE_PORT))
        transfer = grpc.aio.server(options=(*PATIENT_OPTIONS, _EXCLUSIVE_PORT))
        rig_pb2_grpc.add_ControlServicer_to_server(self, control)
        rig_pb2_grpc.add_TransferServicer_to_server(self, transfer)
        try:
            self.control_port = control.add_insecure_port(f"{host}:{control_port}")
            self._welcome.transfer_port = transfer.add_insecure_port(f"{host}:0")
        except RuntimeError as error:
            raise InputError(
                f"Cannot listen for workers on {host}:{control_port}. Stop what uses that port, "
                "or choose another --control-port."
            ) from error
        self._servers = [transfer, control]
        for server in self._servers:
            await server.start()

    async def close(self) -> None:
        self._is_closing = True
        await asyncio.gather(*(server.stop(grace=None) for server in self._servers))

    @property
    def attached(self) -> list[RemoteWorker]:
        return [worker for worker in self.workers if worker and worker.is_attached and worker.is_vetted]

    def check(self) -> None:
        if self.failure is not None:
            raise self.failure
        if not self.attached and time.monotonic() - self._last_loss_s > ALL_LOST_TIMEOUT_S:
            raise FedrigError(f"Every worker is gone, and none came back within {ALL_LOST_TIMEOUT_S} s.")

    async def acquire(self, number: int | None) -> RemoteWorker | None:
        """That worker, or None if it is not attached. With no number, any worker, however long that takes."""
        while True:
            candidates = [each for each in self.attached if number in (None, each.number)]
            if free := next((each for each in candidates if not each.is_busy), None):
                free.is_busy = True
                return free
            if number is not None and not candidates:
                return None
            self.check()
            changed = self._changed
            # Waiters wake in the order they came, so turns start in the order they were submitted.
            timer = asyncio.get_running_loop().call_later(ALL_LOST_TIMEOUT_S + 1, self._announce)
            await changed.wait()
            timer.cancel()

    def release(self, worker: RemoteWorker) -> None:
        worker.is_busy = False
        self._announce()

    # gRPC lets a handler write to its context in place of yielding, which the generated stubs leave out.
    async def Attach(  # type: ignore[override]
        self,
        request_iterator: AsyncIterator[FromWorker],
        context: grpc.aio.ServicerContext[FromWorker, ToWorker],
    ) -> None:
        first = await context.read()
        if not isinstance(first, FromWorker):
            return
        # The peer reads "ipv4:172.18.0.5:43210".
        admitted = self._admit(first.hello, context.peer().partition(":")[2].rpartition(":")[0])
        if isinstance(admitted, str):
            await context.write(ToWorker(dismissal=admitted))
            return

        async def speak() -> None:
            while True:
                await context.write(await admitted.outbox.get())

        speaking, vetting = asyncio.create_task(speak()), asyncio.create_task(self._let_work(admitted))
        try:
            while isinstance(news := await context.read(), FromWorker) and admitted.is_attached:
                self._hear(admitted, news)
        finally:
            speaking.cancel()
            self._lose(admitted)
            await asyncio.gather(speaking, vetting, return_exceptions=True)

    async def Exchange(self, request_iterator: AsyncIterator[Chunk], context: Exchange) -> None:  # type: ignore[override]
        opening = await context.read()
        if isinstance(opening, Chunk) and (turn := self.turns.get(opening.task_id)):
            await turn.serve(context, opening)

    def _admit(self, hello: Hello, address: str) -> RemoteWorker | str:
        """The worker in its place, or why it has none."""
        if hello.version != __version__:
            reason = (
                f"it runs fedrig {hello.version[:40]}, and the server {__version__}. Install the same on both"
            )
            if reason not in self._warned:
                self._warned.add(reason)
                self._warn(f"A worker was turned away: {reason}.")
            return reason
        own = [each.number for each in self.workers if each is not None and each.hello.name == hello.name]
        vacant = [number for number, each in enumerate(self.workers) if each is None or not each.is_attached]
        if not own + vacant:
            return f"the run has the {len(self.workers)} workers that it needs"
        number = (own + vacant)[0]
        if previous := self.workers[number]:
            self._lose(previous)
        worker = self.workers[number] = RemoteWorker(number, hello, address)
        worker.tell(ToWorker(welcome=self._welcome))
        return worker

    async def _let_work(self, worker: RemoteWorker) -> None:
        try:
            if self.vet is not None:
                await self.vet(worker)
            worker.is_vetted = True
        except FedrigError as error:
            self.failure = error
        self._announce()

    def _hear(self, worker: RemoteWorker, news: FromWorker) -> None:
        if news.HasField("health"):
            worker.note_health(news.health)
        elif worker.listener is not None:
            worker.listener(news)
        elif news.HasField("failure"):
            self.failure = FedrigError(f"A worker failed: {news.failure}")

    def _lose(self, worker: RemoteWorker) -> None:
        if not worker.is_attached:
            return
        worker.is_attached, self._last_loss_s = False, time.monotonic()
        if worker.listener is not None:
            worker.listener(None)
        if not self._is_closing:
            self._warn(f"Worker {worker.number} is lost. That is a fault of the testbed, not of a device.")
        self._announce()

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()
