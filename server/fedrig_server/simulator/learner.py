"""Training in the server's own process, once the round's timing has settled whose updates count."""

from collections.abc import Sequence
from pathlib import Path

import torch

from fedrig_core.algorithms.fedavg import Broadcast, Reply, State, Update
from fedrig_core.devices.task import Payload, Task
from fedrig_core.learning.weights import Weights
from fedrig_server import tensor_store as store
from fedrig_server.checkpoint import SavedState, prefixed, unprefixed
from fedrig_server.federation import Federation
from fedrig_server.rounds.interfaces import Screening
from fedrig_server.simulator.exchange import Exchange

_PARAMETERS, _BUFFER, _VECTOR = "parameters", "buffer/", "vector/"
_STATES, _OWNERS = "states/", "owners/"


class SimulatedLearner:
    """Without an exchange, it only keeps the payloads right."""

    def __init__(self, federation: Federation, exchange: Exchange | None, work_dir: Path) -> None:
        self.model = federation.initial_model
        self._federation = federation
        self._algorithm = federation.algorithm
        self._population_weight = federation.population_weight()
        self._exchange = exchange
        self._broadcast, self._round_number = Broadcast(None), 0
        # A state is stored under (device, round), so committing it moves nothing.
        self._states = store.TensorStore(work_dir / "states", store.MEMORY_BYTES)
        self._committed_round: dict[int, int] = {}
        self._pending_states: set[int] = set()
        self._replies: dict[int, Reply] = {}  # without their tensors, if those are spooled
        round_bytes = (
            federation.experiment.select * (1 + len(self._algorithm.reply_vectors)) * self.model.nbytes
        )
        self._spool = store.TensorStore(work_dir / "updates", 0) if round_bytes > store.MEMORY_BYTES else None

    def configure(self, round_number: int, cohort: Sequence[int]) -> tuple[Sequence[int], Payload]:
        self._discard_pending()
        self._round_number = round_number
        self._broadcast = self._algorithm.broadcast(self.model, round_number)
        return cohort, self._federation.payload(self._broadcast)

    def screen(self, arrivals: Sequence[Task]) -> Screening:
        if self._exchange is None:
            return Screening()
        losses: dict[int, float] = {}

        def keep(device: int, update: Update, pending: State) -> None:
            self._hold(device, update.reply, pending)
            if update.loss_rms is not None:
                losses[device] = update.loss_rms

        causes = self._exchange.run([task.job for task in arrivals], self._broadcast, self.state_of, keep)
        return Screening(
            {task.id: causes[task.job.device] for task in arrivals if task.job.device in causes},
            loss_rms={task.id: losses[task.job.device] for task in arrivals if task.job.device in losses},
        )

    def aggregate(self, accepted: Sequence[Task]) -> dict[str, float]:
        if self._exchange is None:
            self._algorithm.skip_aggregation()
            return {}
        devices = [task.job.device for task in accepted]
        updates = (
            Update(self._reply_of(device), self._federation.samples_used(device)) for device in devices
        )
        self.model = self._algorithm.aggregate(self.model, updates, self._population_weight)
        for device in devices:
            if device in self._committed_round:
                self._states.remove((device, self._committed_round.pop(device)))
            if device in self._pending_states:
                self._pending_states.remove(device)
                self._committed_round[device] = self._round_number
        return dict(self._algorithm.diagnostics)

    def learnt(self) -> SavedState:
        """States in memory are stacked by name. Those on disk stay where they are."""
        files: dict[str, str] = {}
        stacks: dict[str, dict[int, torch.Tensor]] = {}
        for device, round_number in self._committed_round.items():
            if file_name := self._states.pin((device, round_number)):
                files[str(device)] = file_name
                continue
            for name, value in self.state_of(device).items():
                stacks.setdefault(name, {})[device] = value
        learnt = SavedState.of(self.model, self._algorithm, state_files=files)
        for name, rows in stacks.items():
            learnt.tensors[_STATES + name] = torch.stack([*rows.values()])
            learnt.tensors[_OWNERS + name] = torch.tensor([*rows])
        return learnt

    def restore(self, learnt: SavedState) -> None:
        self.model = learnt.restore(self._algorithm)
        states: dict[int, dict[str, torch.Tensor]] = {}
        for name, stack in unprefixed(_STATES, learnt.tensors).items():
            for device, row in zip(learnt.tensors[_OWNERS + name].tolist(), stack, strict=True):
                states.setdefault(device, {})[name] = row.clone()
        for device, state in states.items():
            self._states.put((device, 0), state)
        for device, file_name in learnt.facts["state_files"].items():
            self._states.adopt((int(device), 0), file_name)
        self._committed_round = dict.fromkeys([*states, *map(int, learnt.facts["state_files"])], 0)
        self.tidy()

    def tidy(self) -> None:
        for each in filter(None, (self._states, self._spool)):
            each.tidy()

    def state_of(self, device: int) -> State:
        """As of the device's last accepted update."""
        round_number = self._committed_round.get(device)
        return {} if round_number is None else self._states.get((device, round_number))

    def _hold(self, device: int, reply: Reply, state: State) -> None:
        if state:
            # A view would keep its whole stack alive.
            self._states.put(
                (device, self._round_number), {name: each.clone() for name, each in state.items()}
            )
            self._pending_states.add(device)
        if self._spool:
            tensors = prefixed(_VECTOR, reply.vectors)
            if reply.model is not None:
                tensors[_PARAMETERS] = reply.model.parameters
                tensors |= prefixed(_BUFFER, reply.model.buffers)
            self._spool.put(device, tensors)
            reply = Reply(None, loss_before=reply.loss_before)
        self._replies[device] = reply

    def _reply_of(self, device: int) -> Reply:
        if not self._spool:
            return self._replies[device]
        tensors = self._spool.get(device)
        model = (
            Weights(tensors[_PARAMETERS], unprefixed(_BUFFER, tensors)) if _PARAMETERS in tensors else None
        )
        return Reply(model, unprefixed(_VECTOR, tensors), self._replies[device].loss_before)

    def _discard_pending(self) -> None:
        for device in self._pending_states:
            self._states.remove((device, self._round_number))
        if self._spool:
            for device in self._replies:
                self._spool.remove(device)
        self._pending_states.clear()
        self._replies.clear()
