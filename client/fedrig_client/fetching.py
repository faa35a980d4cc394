"""Fetches folders and device state from the server, and sends state back. None of it is on the clock."""

import asyncio
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import grpc

from fedrig_core.data.prepared import cannot_write, check_room, data_root
from fedrig_core.errors import FedrigError
from fedrig_core.net.rig_pb2 import FolderName, Piece, StateRequest
from fedrig_core.net.rig_pb2_grpc import FilesStub
from fedrig_core.net.run_files import STATE_PIECE_BYTES, file_sha256, folder_sha256
from fedrig_core.net.state_files import draft_path, state_path

if TYPE_CHECKING:
    from fedrig_core.net.rig_pb2_grpc import FilesAsyncStub

CACHE_NAME = "fetched"  # in FEDRIG_DATA
_RETRIES, _RETRY_S = 4, 1.0


async def fetch_folder(channel: grpc.aio.Channel, server_path: str, name: str) -> Path:
    """Returns a cached copy of the server's folder, called `name`. It is fetched only if it has changed."""
    try:
        return await _fetch_folder(FilesStub(channel), FolderName(path=server_path), name)
    except grpc.aio.AioRpcError as error:
        if error.code() is grpc.StatusCode.UNKNOWN:  # attaching again would not help
            raise FedrigError(f"The server cannot send {server_path}: {error.details()}") from error
        raise


async def _fetch_folder(files: "FilesAsyncStub", request: FolderName, name: str) -> Path:
    facts, cache = await files.Describe(request), data_root() / CACHE_NAME
    if (held := cache / facts.sha256 / name).is_dir():
        return held
    print(f"Fetching {name} ({facts.size_bytes / 1e6:,.1f} MB) into {cache}.", file=sys.stderr)
    try:
        cache.mkdir(parents=True, exist_ok=True)
        check_room(cache / facts.sha256, facts.size_bytes)
        with tempfile.TemporaryDirectory(prefix=".", dir=cache) as scratch:
            (draft := Path(scratch, name)).mkdir()
            path = draft
            async for piece in files.FetchFolder(request):
                if piece.name:
                    _create(path := draft / piece.name, piece.name)
                else:
                    with path.open("ab") as file:
                        file.write(piece.data)
            # It is filed under what came, since a ServerApp may have written into its folder meanwhile.
            return _file_in(cache / await asyncio.to_thread(folder_sha256, draft), draft)
    except OSError as error:
        raise cannot_write(cache, error) from error


def _create(path: Path, name: str) -> None:
    if path.exists():
        raise FedrigError(f"This machine cannot tell {name} from another name in its folder. Rename one.")
    if name.endswith("/"):
        path.mkdir()
    else:
        path.touch()


def _file_in(place: Path, draft: Path) -> Path:
    place.mkdir(exist_ok=True)
    try:
        return draft.rename(place / draft.name)
    except OSError:
        if not (place / draft.name).is_dir():  # another worker on this machine may have been quicker
            raise
        return place / draft.name


class StateCourier:
    """Keeps a private folder of device state in step with the server's, for one task at a time.

    The folder holds only the latest device's state, which is all that a live fleet's worker needs again.
    """

    def __init__(self, channel: grpc.aio.Channel, folder: Path) -> None:
        self._files = FilesStub(channel)
        self._folder = folder

    async def fetch(self, device: int, task: StateRequest) -> None:
        """Brings the device's state here, if it has any. The server bounds the wait."""
        path = state_path(self._folder, device)
        for other in set(self._folder.iterdir()) - {path}:
            other.unlink()
        try:
            await _with_retries(lambda: self._fetch_once(path, task))
        except grpc.aio.AioRpcError as error:
            raise FedrigError(f"it cannot fetch the state of device {device}: {error.details()}") from error

    async def store(self, device: int, task: StateRequest, state_draft: str) -> None:
        """Sends the draft, if the task has left one. The server decides whether it counts."""
        if not (draft := draft_path(self._folder, state_draft)).exists():
            return

        def pieces() -> Iterator[StateRequest]:
            yield task
            for start in range(0, len(content), STATE_PIECE_BYTES):
                yield StateRequest(data=content[start : start + STATE_PIECE_BYTES])

        content = draft.read_bytes()
        await _with_retries(lambda: self._files.StoreState(pieces()))
        draft.replace(state_path(self._folder, device))

    async def _fetch_once(self, path: Path, task: StateRequest) -> None:
        held = await asyncio.to_thread(file_sha256, path)
        request = StateRequest(task_id=task.task_id, ticket=task.ticket, held_sha256=held)
        pieces = [piece async for piece in self._files.FetchState(request, wait_for_ready=True)]
        if not pieces or pieces[0].name != held:
            _replace_state(path, pieces)


async def _with_retries(call: Callable[[], Awaitable[object]]) -> None:
    """A router may have dropped the connection, which is idle all through a task."""
    for _ in range(_RETRIES):
        with suppress(grpc.RpcError):
            await call()
            return
        await asyncio.sleep(_RETRY_S)
    await call()


def _replace_state(path: Path, pieces: list[Piece]) -> None:
    path.unlink(missing_ok=True)
    if pieces:
        with path.open("wb") as file:
            file.writelines(piece.data for piece in pieces)
