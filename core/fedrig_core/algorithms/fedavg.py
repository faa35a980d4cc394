"""FedAvg (McMahan et al., 2017), written as the steps that the other algorithms vary.

The server broadcasts the model x. A device turns that, and its own state, into a local problem; trains
y on it; and replies. The server combines the accepted replies. An algorithm never changes a device's
state: it proposes a pending one, which counts only if the update is accepted in a successful round.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from fedrig_core.algorithms.robust import BufferMedian, robust_move
from fedrig_core.context import Context, named_views
from fedrig_core.experiment.schema import Experiment
from fedrig_core.learning.in_place import allows_in_place
from fedrig_core.learning.training import LocalProblem, Trained
from fedrig_core.learning.weights import Weights

State = Mapping[str, Tensor]
"""What a device remembers between its tasks: vectors by name. It is empty until the device's first update is
accepted.
"""


@dataclass(frozen=True)
class Broadcast:
    """Holds what a task downloads: usually the model, and any vectors that the algorithm adds."""

    model: Weights | None
    """The model that the device downloads, or `None` to send none."""
    vectors: Mapping[str, Tensor] = field(default_factory=dict)
    """Further tensors by name, of any shape. Under `algorithm.widths`, one with a value for each parameter is
    sliced like the model.
    """
    wants_model: bool = True
    """Whether the reply should carry a model."""
    context: Context | None = None
    """The task's round, device and class. fedrig sets it for a device's hooks."""


@dataclass(frozen=True)
class Coverage:
    """Says which values a device has trained, where classes train slices of the model."""

    trained: Weights  # True for each such value. The reply has no move in the others
    population_share: Tensor  # for each parameter, the share of the population's weight that trains it


@allows_in_place
@dataclass(frozen=True)
class Reply:
    """Holds what a device uploads: usually its trained model, and any vectors that the algorithm adds."""

    model: Weights | None
    """The model that the device uploads. On the server, a stale reply's model is the present model plus the
    device's move, scaled by the staleness rule.
    """
    vectors: Mapping[str, Tensor] = field(default_factory=dict)
    """Exactly the vectors that `FedAvg.reply_vectors` names, each shaped like `model.parameters`. Any other
    reply is rejected as `wrong_shape`. The staleness rule does not scale them.
    """
    loss_before: float | None = None
    """The device's loss before training, if the algorithm measures it."""
    context: Context | None = None
    """The task's round, device, class and staleness. The server sets it."""
    unscaled_move: Tensor | None = None
    """The move that a stale update really made, in float64, or `None` for a fresh one. The server sets it."""
    coverage: Coverage | None = None
    """Which values the device has trained. The server sets it, and only under `algorithm.widths`."""

    def is_finite(self) -> bool:
        return are_finite([self])


def are_finite(replies: Sequence[Reply]) -> bool:
    """Returns whether the replies hold only finite numbers. It joins their vectors to check them at once."""
    models = [each.model for each in replies if each.model is not None]
    vectors = [each.parameters for each in models]
    vectors += [vector for each in replies if each.vectors for vector in each.vectors.values()]
    if len(replies) > 1 and vectors:
        vectors = [torch.cat(vectors)]
    buffers = [value for each in models if each.buffers for value in each.buffers.values()]
    losses = [each.loss_before for each in replies if each.loss_before]
    return all(map(math.isfinite, losses)) and all(map(_is_finite, vectors + buffers))


def _is_finite(tensor: Tensor) -> bool:
    values = tensor.numpy()
    return bool(np.count_nonzero(np.isfinite(values)) == values.size)  # faster than `all` for a small model


@dataclass(frozen=True)
class Update:
    """Holds a device's reply, with the number of samples that it used."""

    reply: Reply
    """What the device sent."""
    samples: int
    """The number of samples that the device used."""
    loss_rms: float | None = None
    """The root mean square of those samples' losses, if the selector needs it."""
    chance: float = 1.0
    """The chance that the update would arrive, which divides its weight under `algorithm.inverse_chance`."""


class FedAvg:
    """Averages the devices' models. Every algorithm subclasses it, and overrides the hooks that differ.

    `local_problem`, `reply` and `state_as_sent` run on a device, and the other hooks on the server. Each hook
    gets its own tensors, and may change them in place. Under `algorithm.widths`, a device's hooks get its
    slice as their model. An instance has these attributes:

    - `options` holds `defaults`, overridden by `algorithm.options`.
    - `settings` holds the keys of `[algorithm]`. Its `server_learning_rate` is 1 under a server optimiser,
      which applies the rate itself.
    - `server_state` is a dict of tensors, for whatever the server remembers between rounds. Checkpoints hold
      it. Devices cannot use it.
    - `diagnostics` is a dict of single numbers that the server logs with the round. NaN and infinity are
      logged as `null`, and read back as NaN. Devices cannot use it.

    Do not remember anything in another variable. A run is refused if a hook changes an attribute of `self` in
    the first round, and ends if the server and a device share a variable that changes. A device's hooks may
    keep a cache or a log in some other variable, but each call then runs twice, to check that the results
    agree. If the server's hooks do so, the run warns that no checkpoint holds that variable.

    Before each hook, the global generators of PyTorch, NumPy and `random` are seeded from the experiment's
    seed, the round and the device. A generator that you keep needs a seed of its own. In `combine` it runs on
    from round to round, and checkpoints hold its state. In `broadcast` and on devices it is seeded anew for
    each call, from your seed, the experiment's, the round and the device.
    """

    name: ClassVar[str] = "fedavg"
    """The value of `algorithm.name` that selects a built-in algorithm. Yours need not set it."""
    label: ClassVar[str] = "FedAvg"
    """The algorithm's name in results. It defaults to the name of the class."""
    reply_vectors: ClassVar[tuple[str, ...]] = ()
    """The names of the vectors that a reply carries beside the model. Upload times are planned from them."""
    state_vectors: ClassVar[int] = 0
    """The number of vectors that each device keeps. Disk space is planned from it."""
    measures_loss: ClassVar[bool] = False
    """Whether a device measures its loss on all its data before training, which takes device time."""
    weighs_by_loss: ClassVar[bool] = False
    """Whether every reply needs a `loss_before` that is not negative."""
    needs_everyone: ClassVar[bool] = False
    """Whether a round succeeds only if every device takes part."""
    defaults: ClassVar[Mapping[str, float | str]] = {}
    """The algorithm's options and their defaults, which are numbers or words. `algorithm.options` overrides
    them.
    """
    _own_combiner: ClassVar[str] = "mean"
    _takes_combiner: ClassVar[bool] = True  # said again by each class that overrides the server's combining

    def __init_subclass__(cls) -> None:
        if "label" not in vars(cls):  # or its results would pass for its parent's
            cls.label = cls.__name__

    @classmethod
    def combines_itself(cls) -> bool:
        """Returns whether it combines updates in its own way, which `algorithm.combiner` cannot replace."""
        hooks = "aggregate", "combine", "_takes_combiner"
        authors = (next(each for each in cls.__mro__ if hook in vars(each)) for hook in hooks)
        return not all(vars(author).get("_takes_combiner") for author in authors)

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.settings = experiment.algorithm
        if self.settings.server_optimizer:  # it alone applies the rate
            self.settings = self.settings.model_copy(update={"server_learning_rate": 1.0})
        self.options: dict[str, Any] = {**self.defaults, **self.settings.options}
        self.server_state: dict[str, Tensor] = {}
        self.diagnostics: dict[str, float] = {}
        self.scratch_dir: Path | None = None  # for what does not fit in memory
        self.user_combiner: Callable[[Tensor, Iterable[tuple[float, Reply]]], Tensor] | None = None
        self.parameter_shapes: Mapping[str, torch.Size] | None = None

    def named(self, vector: Tensor) -> dict[str, Tensor]:
        """Returns views of a parameter vector's parts, by name. Writing to a view changes the vector."""
        if self.parameter_shapes is None:
            raise ValueError("self.named works in the hooks, and not yet in the constructor")
        return named_views(vector, self.parameter_shapes)

    # The device's half.

    def local_problem(self, broadcast: Broadcast, state: State) -> LocalProblem:
        """Returns how the device should train, given what it downloaded and what it remembers."""
        return LocalProblem(model_of(broadcast), measure_loss=self.measures_loss)

    def reply(self, broadcast: Broadcast, state: State, trained: Trained) -> tuple[Reply, State]:
        """Returns what the device uploads, and its next state.

        The state is a dict of vectors shaped like the model's parameters, and may be empty. The device keeps
        it only if the update is accepted in a round that succeeds.
        """
        return Reply(trained.weights, loss_before=trained.loss_before), {}

    def state_as_sent(self, broadcast: Broadcast, state: State, sent: Reply, pending: State) -> State:
        """Returns the device's next state, once compression has turned its reply into `sent`.

        `pending` is the state that `reply` returned. Override this hook only if that state must match what
        the server receives.
        """
        return pending

    # The server's half.

    def broadcast(self, model: Weights, round_number: int) -> Broadcast:
        """Returns what each device downloads.

        It may be called several times in a round, each time with the same `server_state`.
        """
        return Broadcast(model)

    def aggregate(self, model: Weights, updates: Iterable[Update], population_weight: float) -> Weights:
        """Returns the next model, with its buffers. Most algorithms override `combine` instead.

        `updates` can be read once, and comes in device order. If you override this hook, an experiment
        cannot also set `algorithm.combiner`.
        """
        buffers = _BufferMean() if self._combiner_name() == "mean" else BufferMedian()

        def weighted() -> Iterator[tuple[float, Reply]]:
            for update in updates:
                weight, reply = self.weight(update.samples) / update.chance, update.reply
                if sent := model_of(reply).buffers:
                    buffers.add(sent, weight, reply.coverage.trained.buffers if reply.coverage else {})
                yield weight, reply

        replies = weighted()
        parameters = self.combine(model.parameters.double(), replies, population_weight)
        for _ in replies:  # the buffers take every update, even if `combine` has not read them all
            pass
        return Weights(parameters.to(model.parameters.dtype), buffers.result(model.buffers))

    def combine(self, x: Tensor, replies: Iterable[tuple[float, Reply]], population_weight: float) -> Tensor:
        """Returns the next trainable parameters, given the present ones as `x`. Both are in float64.

        `replies` yields `(weight, reply)` pairs, and can be read once. `population_weight` is the sum of
        every device's weight, selected or not. If you override this hook, an experiment cannot also set
        `algorithm.combiner`.
        """
        return x + self._combine_moves(x, replies)

    def _combine_moves(self, x: Tensor, replies: Iterable[tuple[float, Reply]], rate: float = 1.0) -> Tensor:
        """Reads every reply, and returns `rate` times the combiner's move: by default Σ r_i (y_i − x)."""
        if (name := self._combiner_name()) == "mean":
            moves = MoveSum(x)
            for weight, reply in replies:
                moves.add(model_of(reply).parameters, weight, reply.coverage)
            return moves.mean(rate)
        if self.user_combiner is None:
            models = (_trained_values(reply) for _, reply in replies)
            return rate * robust_move(name, x, models, self.settings, self.scratch_dir)
        move = self.user_combiner(x, replies)
        for _ in replies:
            pass
        return rate * move

    def _combiner_name(self) -> str:
        return self.settings.combiner or self._own_combiner

    def weight(self, samples: int) -> float:
        """Returns what a device that uses this many samples counts for in the mean."""
        return samples if self.settings.weighting == "samples" else 1

    def skip_aggregation(self) -> None:
        """Stands in for `aggregate` when a round succeeds under `fleet.timing_only`.

        Override it only to advance state that decides what later rounds send.
        """

    def reset_state(self) -> None:
        """Forgets what the server remembers, when the algorithm has to start afresh."""
        self.server_state.clear()


def model_of(message: Broadcast | Reply) -> Weights:
    if message.model is None:
        raise ValueError("the message carries no model")
    return message.model


def _trained_values(reply: Reply) -> Tensor:
    """Returns the reply's parameters, with NaN for those that its device has not trained."""
    parameters = model_of(reply).parameters
    return parameters.where(reply.coverage.trained.parameters, torch.nan) if reply.coverage else parameters


def summed_moves(x: Tensor, replies: Iterable[tuple[float, Reply]]) -> tuple[Tensor, float]:
    """Returns Σ a_i (y_i − x), and Σ a_i. Users' copies of SCAFFOLD's file import it."""
    moves = MoveSum(x)
    for weight, reply in replies:
        moves.add(model_of(reply).parameters, weight)
    return moves.total(), moves.weight


def unscaled_model(x: Tensor, reply: Reply) -> Tensor:
    """Returns x plus the move that the device really made, however stale its update is."""
    return model_of(reply).parameters if reply.unscaled_move is None else x + reply.unscaled_move


class MoveSum:
    """Adds up Σ a_i (y_i − x) and Σ a_i, from one model y_i at a time."""

    def __init__(self, x: Tensor) -> None:
        self._x, self._models, self.weight = x, torch.zeros_like(x), 0.0
        self._trained_weight: Tensor | None = None  # for each coordinate, where devices train slices

    def add(self, y: Tensor, weight: float, coverage: Coverage | None = None) -> None:
        self._models.add_(y, alpha=weight)
        self.weight += weight
        if coverage:
            if self._trained_weight is None:
                self._trained_weight = torch.zeros_like(self._x)
            self._trained_weight.add_(coverage.trained.parameters, alpha=weight)

    def mean(self, rate: float) -> Tensor:
        """Returns `rate` times each coordinate's mean move, over the devices that have trained it."""
        if (weights := self._trained_weight) is None:
            return rate * self.total() / self.weight
        return (rate * self.total() / weights).where(weights > 0, 0)

    def total(self) -> Tensor:
        return self._models.sub(self._x, alpha=self.weight)


class _BufferMean:
    """Float buffers, such as BatchNorm's statistics, take the weighted mean; counters the maximum."""

    def __init__(self) -> None:
        self._totals: dict[str, Tensor] = {}
        self._weights: dict[str, Tensor | float] = {}

    def add(self, buffers: Mapping[str, Tensor], weight: float, trained: Mapping[str, Tensor]) -> None:
        for name, value in buffers.items():
            if value.is_floating_point():
                weights = weight * trained[name].double() if trained else weight
                self._totals[name] = self._totals.get(name, 0) + weights * value.double()
                self._weights[name] = self._weights.get(name, 0.0) + weights
            else:
                self._totals[name] = torch.maximum(self._totals.get(name, value), value)

    def result(self, like: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A value that nobody has trained stays as it is in `like`."""
        means = {
            name: (self._totals[name] / weight)
            .to(like[name].dtype)
            .where(torch.as_tensor(weight > 0), like[name])
            for name, weight in self._weights.items()
        }
        return self._totals | means
