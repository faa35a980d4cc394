"""Sends a run's code, data and device state to the workers that cannot read the server's folders."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Any

import grpc

from fedrig_core.durable import flush
from fedrig_core.errors import FedrigError
from fedrig_core.net import rig_pb2_grpc
from fedrig_core.net.rig_pb2 import FolderFacts, FolderName, Piece, RunFiles, Signal, StateRequest
from fedrig_core.net.run_files import entries_of, file_sha256, folder_sha256, preparation_time_ns
from fedrig_core.net.state_files import draft_path, state_path
from fedrig_core.net.transfer import MAX_CHUNK_BYTES
from fedrig_server.network.hub import Hub
from fedrig_server.network.turn import Turn
from fedrig_server.security.gate import holder_of

TOKEN_NAME = "token"
Call = grpc.aio.ServicerContext[Any, Any]


class FileService(rig_pb2_grpc.FilesServicer):
    """Serves the offered folders to attached workers, and a device's state to the worker that has its task.

    A board gets nothing: it has its kit, and must not see other devices' data.
    """

    def __init__(self, hub: Hub, state_dir: Path) -> None:
        self.when_first_copied: Callable[[], None] = lambda: None  # is called once for each folder
        self._hub = hub
        self._state_dir = state_dir
        self._digests: dict[str, asyncio.Task[FolderFacts] | None] = {}  # of each offered folder
        self._is_released = asyncio.Event()

    def offer(self, code_folders: Sequence[Path], data_folder: Path | None) -> RunFiles:
        """Returns what tells a worker where these are, and whether it sees them."""
        token_path, token = self._state_dir.with_name(TOKEN_NAME), secrets.token_hex(16)
        token_path.write_text(token, encoding="ascii")
        files = RunFiles(token_path=str(token_path), token=token, code_folders=map(str, code_folders))
        if data_folder is not None:
            files.data_folder, files.data_name = str(data_folder), data_folder.name
            files.data_prepared_ns = preparation_time_ns(data_folder) or 0
        self._digests = dict.fromkeys(filter(None, (*files.code_folders, files.data_folder)))
        return files

    async def release(self) -> None:
        """Lets workers fetch the folders. Until then, a ServerApp may still be filling its own."""
        self._is_released.set()

    async def Describe(self, request: FolderName, context: Call) -> FolderFacts:
        folder = await self._offered_folder(request, context)
        if (describing := self._digests[request.path]) is None:
            self.when_first_copied()
            describing = self._digests[request.path] = asyncio.create_task(asyncio.to_thread(_facts, folder))
        return await asyncio.shield(describing)

    async def FetchFolder(self, request: FolderName, context: Call) -> AsyncIterator[Piece]:
        folder = await self._offered_folder(request, context)
        for name, path in (await asyncio.to_thread(entries_of, folder)).items():
            yield Piece(name=name)
            if not name.endswith("/"):
                async for piece in _pieces_of(path):
                    yield piece

    async def FetchState(self, request: StateRequest, context: Call) -> AsyncIterator[Piece]:
        path = state_path(self._state_dir, (await self._turn_of(request, context)).device)
        if digest := await asyncio.to_thread(file_sha256, path):
            yield Piece(name=digest)
            if digest != request.held_sha256:
                async for piece in _pieces_of(path):
                    yield piece

    async def StoreState(self, request_iterator: AsyncIterator[StateRequest], context: Call) -> Signal:
        turn = await self._turn_of(await anext(request_iterator, StateRequest()), context)
        if not turn.state_draft:
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, "that task keeps no state")
        path = draft_path(self._state_dir, turn.state_draft)
        try:
            with path.open("wb") as draft:
                async for piece in request_iterator:
                    draft.write(piece.data)
            await asyncio.to_thread(flush, path)
        except OSError as error:
            path.unlink(missing_ok=True)
            turn.fail(FedrigError(f"Cannot store a device's state in {path.parent}: {error.strerror}."))
        return Signal()

    async def _offered_folder(self, request: FolderName, context: Call) -> Path:
        await self._is_released.wait()
        holders = [each.holder for each in self._hub.workers if each and each.is_attached and not each.board]
        if holder_of(context) not in holders or request.path not in self._digests:
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, "that folder is not offered to you")
        return Path(request.path)

    async def _turn_of(self, request: StateRequest, context: Call) -> Turn:
        turn, holder = self._hub.turns.get(request.task_id), holder_of(context)
        if turn is None or not turn.is_for(request.ticket, holder) or (holder and holder.role == "board"):
            await context.abort(grpc.StatusCode.PERMISSION_DENIED, "that task's state is not yours")
        return turn


def _facts(folder: Path) -> FolderFacts:
    sizes = (path.stat().st_size for path in entries_of(folder).values() if path.is_file())
    return FolderFacts(sha256=folder_sha256(folder), size_bytes=sum(sizes))


async def _pieces_of(path: Path) -> AsyncIterator[Piece]:
    with path.open("rb") as content:
        while data := await asyncio.to_thread(content.read, MAX_CHUNK_BYTES):
            yield Piece(data=data)
