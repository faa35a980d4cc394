"""Checks and copies what passes between fedrig and a user's algorithm or part.

Each copy is what a network would deliver: dense tensors on the CPU that share no memory and carry no
gradient. A value that could not travel as planned raises ValueError, with a message for the user.
"""

from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, Generic, NoReturn, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from fedrig_core.algorithms.fedavg import Broadcast, FedAvg, Reply, State
from fedrig_core.learning.training import LocalProblem
from fedrig_core.learning.weights import Weights

T = TypeVar("T")


class WrongReplyError(Exception):
    """A reply has other tensors than its upload was planned for, so its update is rejected."""


class ReadOnce(Generic[T]):
    """Refuses a second pass over a round's updates, which would find none and quietly give a wrong model."""

    def __init__(self, items: Iterable[T], name: str) -> None:
        self._items, self._name, self._is_spent = iter(items), name, False
        self._advice = f"Start combine with: {name} = list({name})"

    def __iter__(self) -> Self:
        if self._is_spent:
            raise ValueError(f"combine reads its {self._name} twice. {self._advice}")
        return self

    def __len__(self, *index: object) -> NoReturn:
        """It has to raise a TypeError, which tells `list` to do without a length."""
        raise TypeError(f"the {self._name} come one at a time, with no length or index. {self._advice}")

    __getitem__ = __len__

    def __bool__(self) -> bool:
        return True

    def __next__(self) -> T:
        try:
            return next(self._items)
        except StopIteration:
            self._is_spent = True
            raise


def checked_vector(value: object, like: Tensor, what: str) -> Tensor:
    """Returns a copy of a finite tensor or NumPy array of floats, in the type of `like`."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        value = torch.from_numpy(value.astype(np.float64 if value.dtype.kind == "f" else np.int64))
    vector = _fitted(value, like.shape, like.dtype, what)
    if not vector.isfinite().all():
        raise ValueError(f"{what} holds NaN or infinity, although its input was finite")
    return vector


def copy_tensors(tensors: object, what: str) -> dict[str, Tensor]:
    return {name: _copy(value) for name, value in _named_tensors(tensors, what).items()}


def copy_argument(value: Any) -> Any:
    """Copies what a hook gets. `copy.deepcopy` would copy a view's whole base, such as a stack of models."""
    if is_dataclass(type(value)):
        return replace(
            value, **{each.name: copy_argument(getattr(value, each.name)) for each in fields(value)}
        )
    if isinstance(value, Mapping):
        return {name: copy_argument(each) for name, each in value.items()}
    return _copy(value) if isinstance(value, Tensor) else value


def copy_diagnostics(diagnostics: object) -> dict[str, float]:
    if not isinstance(diagnostics, Mapping):
        raise ValueError("self.diagnostics should be a dict")
    return {str(name): as_number(value, f"self.diagnostics[{name!r}]") for name, value in diagnostics.items()}


class HookValues:
    """Holds values to the model's shapes and types, and to what the algorithm declares."""

    def __init__(self, algorithm: FedAvg, model: Weights) -> None:
        self._algorithm = algorithm
        self._vector = model.parameters.shape, model.parameters.dtype
        self._buffers = {name: (value.shape, value.dtype) for name, value in model.buffers.items()}

    def model(self, model: object, what: str) -> Weights:
        if not isinstance(model, Weights):
            raise ValueError(f"{what} should be a model like the one that the hook gets")
        if set(model.buffers) != set(self._buffers):
            raise ValueError(f"{what} should have the model's buffers: {', '.join(self._buffers) or 'none'}")
        buffers = {
            name: _fitted(model.buffers[name], *form, f"the buffer {name!r} of {what}")
            for name, form in self._buffers.items()
        }
        return Weights(_fitted(model.parameters, *self._vector, f"the parameters of {what}"), buffers)

    def broadcast(self, broadcast: object) -> Broadcast:
        """Its vectors may have any shape, since each round's download is planned from their real size."""
        if not isinstance(broadcast, Broadcast):
            raise ValueError("broadcast should return a fedrig.Broadcast")
        vectors = copy_tensors(broadcast.vectors, "a broadcast's vectors")
        for name, value in vectors.items():
            try:
                value.numpy()
            except TypeError as error:
                raise ValueError(f"the vector {name!r} cannot travel as {value.dtype}") from error
        model = None if broadcast.model is None else self.model(broadcast.model, "the broadcast's model")
        return Broadcast(model, vectors, bool(broadcast.wants_model), copy_argument(broadcast.context))

    def problem(self, problem: object) -> LocalProblem:
        if not isinstance(problem, LocalProblem):
            raise ValueError("local_problem should return a fedrig.LocalProblem")
        if bool(problem.measure_loss) != bool(self._algorithm.measures_loss):
            raise ValueError("measure_loss takes time, so the class's measures_loss should say the same")
        shape, dtype = self._vector
        if abs(pull := as_number(problem.pull, "pull")) > torch.finfo(dtype).max:
            raise ValueError(f"pull = {pull:g} is too large for the model's {dtype}")
        anchor, shift = (
            None if value is None else _fitted(value, shape, None, name)
            for name, value in (("anchor", problem.anchor), ("shift", problem.shift))
        )
        start = self.model(problem.start, "the local problem's start")
        return LocalProblem(
            start, pull, anchor, shift, bool(problem.measure_loss), bool(problem.average_gradients)
        )

    def reply(self, reply: Reply, wants_model: bool) -> Reply:
        vectors = self._vectors(reply.vectors, "a reply's vectors")
        if set(vectors) != set(declared := self._algorithm.reply_vectors):
            raise ValueError(
                f"a reply carries the vectors {tuple(vectors)}, and the class has reply_vectors = "
                f"{declared!r}. Uploads are planned from that, so every reply has to carry exactly those"
            )
        if wants_model == (reply.model is None):
            raise ValueError(f"a reply should carry {'a' if wants_model else 'no'} model in this round")
        return Reply(
            None if reply.model is None else self.model(reply.model, "the reply's model"),
            vectors,
            None if reply.loss_before is None else as_number(reply.loss_before, "loss_before"),
        )

    def state(self, state: object) -> State:
        vectors = self._vectors({} if state is None else state, "a device's state")
        if vectors and not self._algorithm.state_vectors:  # or no worker would store it
            raise ValueError(f"its devices keep state, so it needs state_vectors = {len(vectors)}")
        return vectors

    def _vectors(self, vectors: object, what: str) -> dict[str, Tensor]:
        named = _named_tensors(vectors, what)
        return {name: _fitted(value, *self._vector, f"the vector {name!r}") for name, value in named.items()}


def _named_tensors(tensors: object, what: str) -> Mapping[str, Tensor]:
    if not isinstance(tensors, Mapping) or not all(isinstance(name, str) for name in tensors):
        raise ValueError(f"{what} should be a dict whose keys are strings")
    if not all(isinstance(value, Tensor) for value in tensors.values()):
        raise ValueError(f"{what} should hold tensors only. Wrap a number in torch.tensor")
    return tensors


def _fitted(value: object, shape: torch.Size, dtype: torch.dtype | None, what: str) -> Tensor:
    """Floats of another precision are converted. Without a `dtype`, any type will do."""
    if not isinstance(value, Tensor):
        raise ValueError(f"{what} should be a tensor, not {type(value).__name__}")
    if value.shape != shape:
        raise ValueError(f"{what} should have the shape {tuple(shape)}, not {tuple(value.shape)}")
    if dtype and value.dtype != dtype and not (value.is_floating_point() and dtype.is_floating_point):
        raise ValueError(f"{what} should have the type {dtype}, not {value.dtype}")
    return _copy(value, dtype)


def _copy(value: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return value.detach().to_dense().to("cpu", dtype, copy=True, memory_format=torch.contiguous_format)


def as_number(value: Any, what: str) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value + 0)
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise ValueError(f"{what} should be one number") from error
