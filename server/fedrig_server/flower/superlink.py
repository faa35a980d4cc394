"""Trains devices on any Flower `Grid`, such as a stock SuperLink's.

Such a grid can neither slow a task down nor stop it. So the times are computed, as in the simulator, and
the nodes train the updates that arrive.
"""

import time
from collections.abc import Callable, Sequence

from flwr.app import Message
from flwr.serverapp import Grid

from fedrig_core.devices.task import Task
from fedrig_core.errors import FedrigError
from fedrig_core.net import records
from fedrig_server.engine.interfaces import BroadcastOf, Screening, Warn
from fedrig_server.federation import Federation
from fedrig_server.trainers.grid import GridTrainers

JOIN_TIMEOUT_S = 300  # without any new node
_LOOK_EVERY_S = 0.5


def wait_for_nodes(grid: Grid, needed: int, inform: Callable[[str], None]) -> list[int]:
    """Returns a node for each device. Which one plays which changes no result."""
    most, give_up_s = -1, 0.0
    while len(nodes := sorted(grid.get_node_ids())) < needed:
        if len(nodes) > most:
            most, give_up_s = len(nodes), time.monotonic() + JOIN_TIMEOUT_S
            inform(f"Waiting for SuperNodes, one for each device: {most} of {needed} have joined.")
        if time.monotonic() >= give_up_s:
            raise FedrigError(
                f"Only {len(nodes)} of {needed} SuperNodes joined. Start more, or lower data.devices."
            )
        time.sleep(_LOOK_EVERY_S)
    return nodes[:needed]


class NodeTrainers(GridTrainers):
    """Has `nodes[i]` train device `i`. Selection and aggregation go by device, since node ids are random."""

    def __init__(
        self, federation: Federation, broadcast_of: BroadcastOf, warn: Warn, grid: Grid, nodes: Sequence[int]
    ) -> None:
        super().__init__(federation, broadcast_of, warn)
        self._grid = grid
        self._nodes = nodes
        self._received: dict[str, Message] = {}  # by task id

    def collect(self, arrived: Sequence[Task]) -> Screening:
        """A node that fails ends the run, or its fault would pass for its device's."""
        task_of = {self._nodes[task.job.device]: task for task in arrived}
        present = set(self._grid.get_node_ids())
        for task in (task for node, task in task_of.items() if node not in present):
            raise FedrigError(f"The SuperNode of device {task.job.device} has left. Its own log may say why.")
        for reply in self._grid.send_and_receive([self._addressed(*pair) for pair in task_of.items()]):
            if reply.has_error() and reply.error.code != records.WRONG_REPLY_CODE:
                raise FedrigError(f"A SuperNode failed: {reply.error.reason}")
            self._received[task_of[reply.metadata.src_node_id].id] = reply
        screening = super().collect(arrived)
        for task in (task for task in arrived if screening.rejections.get(task.id) == "wrong_weight"):
            stated, device = self._received[task.id].content["metrics"]["num-examples"], task.job.device
            raise FedrigError(
                f"A SuperNode used {stated!r} samples for device {device}, and the server counts "
                f"{self._federation.samples_used(device)}. Give both the same data, and the same fedrig."
            )
        return screening

    def settle(self, tasks: Sequence[Task], accepted: Sequence[Task]) -> None:
        super().settle(tasks, accepted)
        for task in tasks:
            self._received.pop(task.id, None)

    def _addressed(self, node: int, task: Task) -> Message:
        message = self.message_for(task, node)
        message.content.config_records["config"]["partition-id"] = task.job.device
        return message

    def _reply_to(self, task: Task) -> Message:
        return self._received[task.id]
