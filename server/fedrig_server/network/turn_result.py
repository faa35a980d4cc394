"""Holds what a turn gives back: how its task ended, and the worker's reply."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from flwr.app import Message

from fedrig_core.devices.task import Ending
from fedrig_core.net import flower_internals, rig_pb2, wire
from fedrig_core.net.rig_pb2 import Envelope
from fedrig_core.net.sockets import TcpCounters


@dataclass(frozen=True)
class SpooledReply:
    """Points to a worker's reply, whose arrays stay in a file until they are needed."""

    envelope: Envelope
    path: Path

    def load(self) -> Message:
        if wire.link_bytes(self.envelope) != self.path.stat().st_size:  # before any size is believed
            raise wire.MalformedMessageError("the upload is not as long as its envelope says")
        with self.path.open("rb") as values:
            return wire.unpack(self.envelope, lambda size: [values.read(size)])

    def outline(self) -> Message:
        """For its metrics. Its arrays may lack their values."""
        return (
            self.load() if self.envelope.record_bytes else flower_internals.from_bytes(self.envelope.message)
        )


@dataclass(frozen=True)
class TurnResult:
    """Says how a task ended on its worker and when each phase ended, and holds its reply, if any."""

    ending: Ending
    phase_ends_s: tuple[float, ...] = (0.0,)  # online wall time; the last is how far it got
    uploaded_bytes: int = 0
    worker: int | None = None
    account: rig_pb2.Finished | None = None
    reply: SpooledReply | None = None
    reply_bytes: int | None = None  # that it had to upload, if its reply was made
    # These three only under `Limits.observes`. A point is online wall time, and the bytes received by then.
    download_progress: Sequence[tuple[float, int]] = ()
    upload_progress: Sequence[tuple[float, int]] = ()
    tcp: TcpCounters | None = None
    clock_jumped: bool = False
