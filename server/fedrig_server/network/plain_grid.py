"""Implements the parts of Flower's `Grid` that carry no messages."""

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fedrig_core.net.flower_internals import RUN_ID, Run


class PlainGrid(Grid):
    """Holds the run and creates messages. A subclass lists the nodes and delivers the messages."""

    _run = Run.create_empty(RUN_ID)

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, group_id=group_id, ttl=ttl)
