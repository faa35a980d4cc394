"""Gives a strategy or a user's ServerApp a `Grid` that shows only some of the nodes."""

from collections.abc import Callable, Iterable, Sequence

from flwr.app import Message, MessageType
from flwr.serverapp import Grid

from fedrig_core.errors import InputError
from fedrig_server.network.plain_grid import PlainGrid


class Nodes(PlainGrid):
    """Lists only these nodes. `get_grid` gives the grid that carries messages, once one is needed."""

    def __init__(self, nodes: Sequence[int], get_grid: Callable[[], Grid]) -> None:
        self._nodes = nodes
        self._get_grid = get_grid

    def get_node_ids(self) -> Iterable[int]:
        return list(self._nodes)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        checked = _without_training(messages)
        return self._get_grid().push_messages(checked)

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return self._get_grid().pull_messages(message_ids)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterable[Message]:
        checked = _without_training(messages)
        return self._get_grid().send_and_receive(checked, timeout=timeout)


def _without_training(messages: Iterable[Message]) -> list[Message]:
    """What is sent this way is held to no limits, so training would give numbers that only look right."""
    listed = list(messages)
    if any(message.metadata.message_type.startswith(MessageType.TRAIN) for message in listed):
        raise InputError(
            "The app sends training messages in a round loop of its own, which fedrig cannot hold to "
            "deadlines. Have its ServerApp call the start() that Flower's strategies inherit."
        )
    return listed
