"""Decides whether a worker that attaches may join the run, and which worker number it gets."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from fedrig_core import __version__
from fedrig_core.net.rig_pb2 import Hello, Kit, Welcome
from fedrig_core.net.worker_source import WORKER_SOURCE
from fedrig_server.network.remote import RemoteWorker
from fedrig_server.security.certificates import Holder

REVOKED = "its certificate is revoked. Set it up again, or issue it a new one"


class BoardRegistry(Protocol):
    """Tells the hub which real boards a run expects, and registers each one that attaches."""

    @property
    def places(self) -> Mapping[str, int]: ...

    @property
    def is_closed(self) -> bool:
        """Whether every one has registered, now or before the run was resumed."""

    @property
    def welcome(self) -> Welcome: ...

    def kit_mismatch(self, name: str, kit: Kit) -> str:
        """Why that kit does not belong in this run; empty if it does."""

    async def register(self, board: RemoteWorker) -> None:
        """Before its first task, each time that it attaches. A board that fails is dismissed."""

    def check_health(self, board: RemoteWorker) -> None: ...


def assign_number(
    hello: Hello,
    holder: Holder | None,
    address: str,
    workers: Sequence[RemoteWorker | None],
    boards: BoardRegistry | None,
    has_remote_workers: bool,
) -> int | str:
    """The newcomer's number, or why it has none. `holder` is whom its valid certificate names."""
    is_board, places = holder is not None and holder.role == "board", boards.places if boards else {}
    if (hello.version, hello.source_digest) != (__version__, WORKER_SOURCE):
        advice = "Run 'fedrig pi upgrade'" if is_board else "Install the same on both, and restart the worker"
        return (
            f"it runs fedrig {_printable(hello.version)} (source {_printable(hello.source_digest)}), "
            f"and the server {__version__} (source {WORKER_SOURCE}). {advice}"
        )
    if is_board != hello.HasField("kit"):
        if is_board:
            return "its certificate is a board's, which answers for one device only. Start it with --board"
        return "it is started as a board, without a board's certificate. Set it up again"
    if holder is not None and is_board:
        if boards is None or holder.name not in places:
            return "this run's fleet.boards does not name it"
        return boards.kit_mismatch(holder.name, hello.kit) or places[holder.name]
    if holder is not None and not has_remote_workers:
        return "this run starts its own workers. Only 'fedrig serve --listen' takes others"

    def is_the_same(worker: RemoteWorker) -> bool:
        """A name is only a claim, so it must come with the same certificate, or from the same address."""
        has_proof = worker.holder == holder and (holder is not None or worker.address == address)
        return has_proof and worker.hello.name == hello.name

    numbers = [number for number in range(len(workers)) if number not in places.values()]
    own = [number for number in numbers if (each := workers[number]) and is_the_same(each)]
    vacant = [number for number in numbers if not ((each := workers[number]) and each.is_attached)]
    return (own + vacant)[0] if own + vacant else f"the run has the {len(numbers)} workers that it needs"


def _printable(claim: str) -> str:
    return claim[:40] if claim and claim.isprintable() else "unknown"
