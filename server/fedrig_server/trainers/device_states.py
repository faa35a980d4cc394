"""Keeps each simulated device's algorithm state, which counts only once its update is accepted."""

from pathlib import Path

import torch

from fedrig_core.algorithms.fedavg import State
from fedrig_core.learning.training import Job
from fedrig_server import tensor_store
from fedrig_server.checkpoint import Resumable, SavedState, unprefixed

_STATES, _OWNERS = "states/", "owners/"


class DeviceStates(Resumable):
    """Stores a state under its device and its round, so that committing it moves nothing."""

    def __init__(self, work_dir: Path) -> None:
        self._store = tensor_store.TensorStore[tuple[int, int]](
            work_dir / "states", tensor_store.MEMORY_BYTES
        )
        self._committed_round: dict[int, int] = {}

    def committed(self, device: int) -> State:
        """Returns the state as of the device's last accepted update."""
        round_number = self._committed_round.get(device)
        return {} if round_number is None else self._store.get((device, round_number))

    def propose(self, job: Job, state: State) -> None:
        if state:  # it is copied, since a view would keep its whole stack alive
            self._store.put(
                (job.device, job.round_number), {name: each.clone() for name, each in state.items()}
            )

    def commit(self, job: Job) -> None:
        if job.device in self._committed_round:
            self._store.remove((job.device, self._committed_round.pop(job.device)))
        if (job.device, job.round_number) in self._store:
            self._committed_round[job.device] = job.round_number

    def discard(self, job: Job) -> None:
        """Deletes the job's state, unless it has been committed."""
        key = job.device, job.round_number
        if key in self._store and self._committed_round.get(job.device) != job.round_number:
            self._store.remove(key)

    def clear(self) -> None:
        while self._committed_round:
            self._store.remove(self._committed_round.popitem())

    def save(self) -> SavedState:
        """Stacks the states that are in memory by name. Those on disk stay where they are."""
        files: dict[str, str] = {}
        stacks: dict[str, dict[int, torch.Tensor]] = {}
        for device, round_number in self._committed_round.items():
            if file_name := self._store.pin((device, round_number)):
                files[str(device)] = file_name
                continue
            for name, value in self.committed(device).items():
                stacks.setdefault(name, {})[device] = value
        saved = SavedState(facts={"state_files": files})
        for name, rows in stacks.items():
            saved.tensors[_STATES + name] = torch.stack([*rows.values()])
            saved.tensors[_OWNERS + name] = torch.tensor([*rows])
        return saved

    def restore(self, saved: SavedState) -> None:
        states: dict[int, dict[str, torch.Tensor]] = {}
        for name, stack in unprefixed(_STATES, saved.tensors).items():
            for device, row in zip(saved.tensors[_OWNERS + name].tolist(), stack, strict=True):
                states.setdefault(device, {})[name] = row.clone()
        for device, state in states.items():
            self._store.put((device, 0), state)
        for device, file_name in saved.facts.get("state_files", {}).items():
            self._store.adopt((int(device), 0), file_name)
        self._committed_round = dict(iter(self._store))

    def tidy(self) -> None:
        self._store.tidy()
