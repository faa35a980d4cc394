"""Implements Flower's `Grid` over fedrig's own gRPC services.

A node is a device, and its id is the device's number.
"""

import asyncio
import math
import threading
import uuid
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from flwr.app import Error, Message

from fedrig_core.devices.task import Ending
from fedrig_core.net import flower_internals
from fedrig_core.net.rig_pb2 import Hosting, Welcome
from fedrig_core.net.shaper import Shaper
from fedrig_core.net.state_files import DRAFT_SUFFIX
from fedrig_server.clock_jumps import ClockJumps
from fedrig_server.network.file_service import FileService
from fedrig_server.network.hub import Hub
from fedrig_server.network.limits import Limits
from fedrig_server.network.plain_grid import PlainGrid
from fedrig_server.network.remote import RemoteWorker
from fedrig_server.network.turn import PhaseListener, StartingGate, Turn
from fedrig_server.network.turn_result import TurnResult
from fedrig_server.quotas.client import QuotaClient
from fedrig_server.waiting import wait_for_futures

T = TypeVar("T")

NO_LIMITS = Limits()
_NODE_UNAVAILABLE_CODE = 5  # Flower's own
_CLOSE_TIMEOUT_S = 5


class GrpcGrid(PlainGrid):
    """Runs each message as a task on a worker, and gives a future for its result.

    Call its methods from one thread. The gRPC services run on an event loop in another.
    """

    def __init__(
        self,
        nodes: int,
        workers: int,
        run_config: Mapping[str, str],
        work_dir: Path,
        warn: Callable[[str], None],
        hosting: Hosting | None = None,
        code_folders: Sequence[Path] = (),
        data_folder: Path | None = None,
    ) -> None:
        flower_internals.become_server()
        self._nodes = nodes
        self._spool_dir, self._state_dir = work_dir.absolute() / "updates", work_dir.absolute() / "state"
        self._spool_dir.mkdir(exist_ok=True)
        self._state_dir.mkdir(exist_ok=True)
        for path in (*self._spool_dir.iterdir(), *self._state_dir.glob(f"*{DRAFT_SUFFIX}")):
            path.unlink()  # from a server that was killed
        self._pushed: dict[str, tuple[Message, Future[TurnResult]]] = {}
        welcome = Welcome(run_config=run_config, state_dir=str(self._state_dir), hosting=hosting)
        self.hub = Hub(workers, welcome, warn)
        self.files = self.hub.ports.files = FileService(self.hub, self._state_dir)
        welcome.files.CopyFrom(self.files.offer(code_folders, data_folder))
        self.is_pool = workers < nodes  # so that a task takes any worker, and not its node's own
        self.off_the_clock = NO_LIMITS  # for what is sent through Flower's interface
        self.shaper: Shaper | None = None
        self.quotas: QuotaClient | None = None
        self.max_upload_bytes = math.inf
        self._spawned: set[asyncio.Task[Any]] = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="grid", daemon=True)
        self._thread.start()
        self.clock_jumps = ClockJumps()
        self.spawn(self.clock_jumps.watch())

    def spawn(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Run `work` on the services' loop, until it ends or the grid closes."""

        async def tracked() -> T:
            task = asyncio.current_task()
            assert task is not None
            self._spawned.add(task)
            task.add_done_callback(self._spawned.discard)
            return await work

        return asyncio.run_coroutine_threadsafe(tracked(), self._loop)

    def submit(
        self,
        task_id: str,
        message: Message,
        limits: Limits = NO_LIMITS,
        *,
        worker: int | None = None,
        gate: StartingGate | None = None,
        keep_state: bool = True,
        watcher: PhaseListener | None = None,
        priority: float = 0.0,
    ) -> Future[TurnResult]:
        """Without a `worker`, the node's own is used, or in a pool the first that is free.

        Of the tasks that wait for a worker, the one with the lowest `priority` starts first.
        """
        if worker is None and not self.is_pool:
            worker = message.metadata.dst_node_id

        async def play() -> TurnResult:
            with self._turn(task_id, message, limits, keep_state, watcher) as turn:
                acquired = await self.hub.acquire(worker, priority)
                if acquired is None:
                    return TurnResult(Ending.WORKER_LOST, worker=worker)
                try:
                    return await turn.play(acquired, self.shaper, self.quotas, gate)
                finally:
                    self.hub.release(acquired)

        return self.spawn(play())

    def stop(self, task_id: str) -> None:
        """The task's future still gives how far it got."""

        def stop_now() -> None:
            if turn := self.hub.turns.get(task_id):
                turn.stop()

        self._loop.call_soon_threadsafe(stop_now)

    def stop_after(self, task_id: str, online_s: float) -> None:
        """Stops the task once it has been online for that long, even if it has yet to start."""

        async def shorten() -> None:  # spawned as the task was, so that it cannot overtake it
            if turn := self.hub.turns.get(task_id):
                turn.stop_after(online_s)

        self.spawn(shorten())

    def close(self) -> None:
        """Leaves no task, quota or qdisc behind."""
        wait_for_futures([self.spawn(self._shut_down())], 2 * _CLOSE_TIMEOUT_S)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    @property
    def state_dir(self) -> Path:
        """The folder of the emulated devices' state files."""
        return self._state_dir

    async def run_trial(self, worker: RemoteWorker, message: Message, limits: Limits) -> TurnResult:
        """A task that changes no state, on a worker that is not yet given any other."""
        with self._turn(uuid.uuid4().hex, message, limits, keep_state=False) as turn:
            return await turn.play(worker, self.shaper, self.quotas, None)

    @contextmanager
    def _turn(
        self,
        task_id: str,
        message: Message,
        limits: Limits,
        keep_state: bool,
        watcher: PhaseListener | None = None,
    ) -> Iterator[Turn]:
        flower_internals.set_message_id(message, task_id)
        state_dir = self._state_dir if keep_state else None
        spool, most_bytes = self._spool_dir / task_id, self.max_upload_bytes
        turn = Turn(task_id, message, limits, spool, state_dir, most_bytes, self.clock_jumps, watcher)
        self.hub.turns[task_id] = turn
        try:
            yield turn
        finally:
            del self.hub.turns[task_id]

    async def _shut_down(self) -> None:
        for task in self._spawned - {asyncio.current_task()}:
            task.cancel()
        await self.hub.close()
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others, timeout=_CLOSE_TIMEOUT_S)
        if self.shaper is not None:
            await self.shaper.remove()
        if self.quotas is not None:
            await self.quotas.close()
        await self._loop.shutdown_default_executor()

    # Flower's interface. Messages sent through it are held to no limits.

    def get_node_ids(self) -> Iterable[int]:
        return range(self._nodes)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        message_ids = []
        for message in messages:
            message_ids.append(message_id := uuid.uuid4().hex)
            limits = replace(self.off_the_clock, seed=self.off_the_clock.seed ^ message.metadata.dst_node_id)
            self._pushed[message_id] = message, self.submit(message_id, message, limits)
        return message_ids

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        replies = []
        for message_id in message_ids:
            if message_id in self._pushed and self._pushed[message_id][1].done():
                message, future = self._pushed.pop(message_id)
                replies.append(take_reply(message, future.result()))
        return replies

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        """At the timeout, the unfinished tasks are stopped, and their replies never come."""
        message_ids = list(self.push_messages(messages))
        wait_for_futures([self._pushed[each][1] for each in message_ids], timeout)
        replies = self.pull_messages(message_ids)
        for message_id in message_ids:
            if self._pushed.pop(message_id, None):
                self.stop(message_id)
        return replies


def take_reply(message: Message, result: TurnResult, needs_arrays: bool = True) -> Message:
    if result.reply is None:
        reason = (
            "the node's time ran out" if result.ending is Ending.STOPPED else "the node's worker was lost"
        )
        return Message(Error(_NODE_UNAVAILABLE_CODE, reason), reply_to=message)
    try:
        return result.reply.load() if needs_arrays else result.reply.outline()
    finally:
        result.reply.path.unlink()
