"""Keeps what earlier rounds broadcast, for as long as a task that downloaded it has not been judged."""

from collections.abc import Collection
from pathlib import Path

import torch
from torch import Tensor

from fedrig_core.algorithms.fedavg import Broadcast
from fedrig_core.context import Context
from fedrig_core.devices.task import Origin
from fedrig_core.learning.weights import Weights
from fedrig_server.checkpoint import Resumable, SavedState, model_in, model_tensors, prefixed, unprefixed
from fedrig_server.tensor_store import TensorStore

MEMORY_BYTES = 32_000_000  # every checkpoint holds these again, where a file is written once
_VECTOR, _NO_MODEL, _WANTS_NO_MODEL = "vector/", "has no model", "wants no model"


class EarlierDownloads(Resumable):
    """Stores the server's model by version, and by round whatever else a broadcast held."""

    def __init__(self, work_dir: Path) -> None:
        self._models = TensorStore[int](work_dir / "states-of-the-model", MEMORY_BYTES)
        self._extras = TensorStore[int](work_dir / "states-of-the-broadcast", MEMORY_BYTES)
        self._stores = {"version": self._models, "round": self._extras}

    def keep(
        self, unjudged: Collection[Origin], now: Context, model: Weights, sent: Broadcast, has_moved: bool
    ) -> None:
        """Adds the closing round's `model` and broadcast if tasks need them, and drops what none needs."""
        versions, rounds = {each.model_version for each in unjudged}, {each.round_number for each in unjudged}
        if has_moved and now.model_version in versions:
            self._models.put(now.model_version, model_tensors(model))
        if now.round in rounds and (extras := _beyond(model, sent)):
            self._extras.put(now.round, extras)
        for store, needed in ((self._models, versions), (self._extras, rounds)):
            for number in set(store) - needed:
                store.remove(number)

    def model(self, version: int) -> Weights | None:
        """Returns None if the model has not moved since that version."""
        return model_in(self._models.get(version)) if version in self._models else None

    def broadcast(self, round_number: int, model: Weights) -> Broadcast:
        """Returns a round's broadcast, given the server's model in that round."""
        extras = self._extras.get(round_number) if round_number in self._extras else {}
        sent = None if _NO_MODEL in extras else model_in({**model_tensors(model), **extras})
        return Broadcast(sent, unprefixed(_VECTOR, extras), _WANTS_NO_MODEL not in extras)

    def save(self) -> SavedState:
        saved = SavedState()
        for kind, store in self._stores.items():
            files = saved.facts[f"{kind}_files"] = {str(number): store.pin(number) for number in store}
            for number in (number for number, file_name in files.items() if file_name is None):
                saved.tensors.update(prefixed(f"{kind} {number}/", store.get(int(number))))
        return saved

    def restore(self, saved: SavedState) -> None:
        for kind, store in self._stores.items():
            for number, file_name in saved.facts.get(f"{kind}_files", {}).items():
                if file_name is None:
                    store.put(int(number), unprefixed(f"{kind} {number}/", saved.tensors))
                else:
                    store.adopt(int(number), file_name)

    def tidy(self) -> None:
        for store in self._stores.values():
            store.tidy()


def _beyond(model: Weights, broadcast: Broadcast) -> dict[str, Tensor]:
    """Returns the tensors in which `broadcast` differs from a plain broadcast of `model`."""
    extras = prefixed(_VECTOR, broadcast.vectors)
    if broadcast.model is None:
        extras[_NO_MODEL] = torch.empty(0)
    elif broadcast.model is not model:
        plain = model_tensors(model)
        extras |= {
            name: each for name, each in model_tensors(broadcast.model).items() if not each.equal(plain[name])
        }
    if not broadcast.wants_model:
        extras[_WANTS_NO_MODEL] = torch.empty(0)
    return extras
