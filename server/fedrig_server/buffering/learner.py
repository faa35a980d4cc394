"""FedBuff's model, and those of its earlier versions that tasks in flight started from."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from pathlib import Path

from fedrig_core.algorithms.fedavg import Update
from fedrig_core.algorithms.fedbuff import Buffered, FedBuff
from fedrig_core.devices.task import Task
from fedrig_core.learning.weights import Weights
from fedrig_server.checkpoint import SavedState, prefixed, unprefixed
from fedrig_server.federation import Federation
from fedrig_server.tensor_store import TensorStore

VERSIONS_MEMORY_BYTES = 32_000_000  # every checkpoint holds these again, where a file is written once


class BufferLearner(ABC):
    """A subclass says where updates come from."""

    def __init__(self, federation: Federation, work_dir: Path) -> None:
        assert isinstance(federation.algorithm, FedBuff)
        self.model = federation.initial_model
        self._federation = federation
        self._algorithm = federation.algorithm
        self._version = 0
        self._earlier: set[int] = set()
        self._store = TensorStore(work_dir / "states-of-the-model", VERSIONS_MEMORY_BYTES)

    @abstractmethod
    def prepare(self, tasks: Sequence[Task]) -> None:
        """Before these tasks start, which they do together."""

    @abstractmethod
    def screen(self, arrivals: Sequence[Task]) -> dict[str, str]:
        """The causes of rejection, by task id."""

    @abstractmethod
    def forget(self, task: Task) -> None:
        """It has been judged."""

    @abstractmethod
    def _update_of(self, task: Task, start: Weights) -> Update: ...

    def aggregate(self, accepted: Sequence[Task]) -> None:
        def buffered(task: Task) -> Buffered:
            start = self._model_at(task.model_version)
            return Buffered(self._update_of(task, start), start, self._version - task.model_version)

        if self._federation.data is not None:
            model = self._algorithm.aggregate_buffer(self.model, map(buffered, accepted))
            self._store.put(self._version, SavedState.of(self.model, self._algorithm).tensors)
            self._earlier.add(self._version)
            self.model = model
        self._version += 1

    def keep_only(self, versions: Collection[int]) -> None:
        for version in self._earlier.difference(versions):
            self._earlier.remove(version)
            self._store.remove(version)

    def learnt(self) -> SavedState:
        files = {str(version): self._store.pin(version) for version in self._earlier}
        learnt = SavedState.of(self.model, self._algorithm, version=self._version, version_files=files)
        for version in (version for version, file_name in files.items() if file_name is None):
            learnt.tensors.update(prefixed(f"version {version}/", self._store.get(int(version))))
        return learnt

    def restore(self, learnt: SavedState) -> None:
        self.model, self._version = learnt.model, learnt.facts["version"]
        for version, file_name in learnt.facts["version_files"].items():
            self._earlier.add(int(version))
            if file_name is None:
                self._store.put(int(version), unprefixed(f"version {version}/", learnt.tensors))
            else:
                self._store.adopt(int(version), file_name)
        self.tidy()

    def tidy(self) -> None:
        self._store.tidy()

    def _model_at(self, version: int) -> Weights:
        return self.model if version == self._version else SavedState(dict(self._store.get(version))).model
