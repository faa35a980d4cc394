"""fedrig's strategies on any Flower `Grid`, such as a stock SuperLink's.

Such a grid can neither slow a task down nor stop it. So the times are computed, as in the simulator, and
the nodes train the updates that arrive.
"""

import time
from collections.abc import Callable, Sequence

from flwr.app import ConfigRecord, Message
from flwr.serverapp import Grid

from fedrig_core.algorithms.fedavg import Update
from fedrig_core.devices.task import Payload, Task
from fedrig_core.errors import ExperimentError, FedrigError
from fedrig_core.learning.cores import one_thread
from fedrig_core.learning.weights import Weights
from fedrig_core.net import records
from fedrig_core.record import events
from fedrig_server.federation import Federation
from fedrig_server.fleets.simulated import SimulatedFleet
from fedrig_server.flower.strategy import AlgorithmStrategy
from fedrig_server.rounds.coordinator import Coordinator
from fedrig_server.rounds.interfaces import Screening
from fedrig_server.run_folder import RunRecord

JOIN_TIMEOUT_S = 300  # without any new node
_LOOK_EVERY_S = 0.5


@one_thread()
def run_on_grid(federation: Federation, record: RunRecord, grid: Grid) -> None:
    if federation.experiment.is_asynchronous:
        raise ExperimentError(
            "fedbuff is asynchronous, and a SuperLink run has whole rounds. Use 'fedrig run'."
        )
    if federation.memory_bytes:
        record.warn(federation.memory_warning("that takes containers, as --on docker has"))
    nodes = _wait_for_nodes(grid, federation.experiment.data.devices, record.inform)
    learner = NodeLearner(federation, grid, nodes, record.warn)
    record.current_model = lambda: learner.model
    record.inform(f"Devices train on {len(nodes)} Flower nodes. Their times are computed, not measured.")
    enforcement = events.Enforcement("none", "none")
    record.log.record(
        events.RunStarted(fleet="simulated", workers=len(nodes), enforcement=enforcement, speed=None)
    )
    Coordinator(federation, SimulatedFleet(federation), learner, record.log, record.checkpoints).run()


def _wait_for_nodes(grid: Grid, needed: int, inform: Callable[[str], None]) -> list[int]:
    """A node for each device. Which one plays which changes no result."""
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


class NodeLearner:
    """Device `i` is `nodes[i]`. Selection and aggregation go by device, since node ids are random."""

    def __init__(
        self, federation: Federation, grid: Grid, nodes: Sequence[int], warn: Callable[[str], None]
    ) -> None:
        self._federation = federation
        self._grid = grid
        self._nodes = nodes
        self._strategy = AlgorithmStrategy(
            federation.algorithm, federation.layout, federation.population_weight(), warn
        )
        self._arrays = records.to_record(federation.layout.named(federation.initial_model))
        self._round_number = 0
        self._messages: dict[int, Message] = {}
        self._replies: dict[int, Message] = {}

    @property
    def model(self) -> Weights:
        return records.read_model(self._federation.layout, self._arrays)

    def configure(self, round_number: int, cohort: Sequence[int]) -> tuple[Sequence[int], Payload]:
        """The strategy writes to every node. Only the messages of tasks that arrive are sent."""
        self._round_number, self._replies = round_number, {}
        messages = self._strategy.configure_train(round_number, self._arrays, ConfigRecord(), self._grid)
        self._messages = {message.metadata.dst_node_id: message for message in messages}
        return cohort, self._federation.payload(self._strategy.broadcast)

    def screen(self, arrivals: Sequence[Task]) -> Screening:
        """A node that fails ends the run, or its fault would pass for its device's."""
        for reply in self._grid.send_and_receive([self._message_for(task) for task in arrivals]):
            if reply.has_error() and reply.error.code != records.WRONG_REPLY_CODE:
                raise FedrigError(f"A SuperNode failed in round {self._round_number}: {reply.error.reason}")
            self._replies[reply.metadata.src_node_id] = reply
        screening = Screening()
        for task in arrivals:
            if isinstance(found := self._update_of(task.job.device), str):
                screening.rejections[task.id] = found
            elif found.loss_rms is not None:
                screening.loss_rms[task.id] = found.loss_rms
        return screening

    def aggregate(self, accepted: Sequence[Task]) -> dict[str, float]:
        replies = (self._replies[self._nodes[task.job.device]] for task in accepted)
        arrays, _ = self._strategy.aggregate_train(self._round_number, replies)
        assert arrays is not None
        self._arrays = arrays
        return dict(self._strategy.algorithm.diagnostics)

    def _message_for(self, task: Task) -> Message:
        device = task.job.device
        if (message := self._messages.get(self._nodes[device])) is None:
            raise FedrigError(f"The SuperNode of device {device} has left. Its own log may say why.")
        message.content.config_records["config"].update({"partition-id": device, "steps": task.job.steps})
        return message

    def _update_of(self, device: int) -> Update | str:
        if isinstance(found := self._strategy.update_in(self._replies[self._nodes[device]]), str):
            return found
        stated, known = found.samples, self._federation.samples_used(device)
        if stated != known:
            raise FedrigError(
                f"A SuperNode used {stated!r} samples for device {device}, and the server counts {known}. "
                "Give both the same data, and the same fedrig."
            )
        return found
