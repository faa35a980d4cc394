"""Defines what a selector does, and what it may know: only what a real server would see."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray

from fedrig_core.context import Context
from fedrig_core.experiment.schema import AlgorithmSettings
from fedrig_core.record.events import Outcome


@dataclass(frozen=True, slots=True, kw_only=True)
class Observation:
    """Tells a selector what the server saw of one task."""

    device: int
    device_class: str
    round: int  # at whose close the task was judged
    started_round: int
    outcome: Outcome
    cause: str | None  # None for an offline device, since a server cannot tell why one is silent
    arrived: bool
    elapsed_s: float  # until the update arrived, or else until the server stopped waiting
    deadline_s: float | None  # of the round in which it started
    samples: int  # that the device uses in an epoch
    steps: int  # 0 if no update arrived
    loss: float | None  # the root mean square over the samples trained on, if the server has read one


@dataclass(frozen=True, slots=True, kw_only=True)
class SelectionContext(Context):
    """Adds the time, the deadline, and each device's class and number of samples to a `Context`."""

    time_s: float
    deadline_s: float | None
    call: int  # the number of earlier calls to `select` in this round
    classes: NDArray[np.object_] = field(repr=False)  # names, by device
    samples: NDArray[np.int64] | None = field(repr=False)  # by device; None for a Flower app

    def generator(self, purpose: str) -> torch.Generator:
        """Returns a new generator, whose draws follow from the seed, `purpose`, the round and the call."""
        return Context.generator(self, f"{purpose}/{self.call}" if self.call else purpose)


class Selector(ABC):
    """Chooses the devices that get a task. A subclass's constructor takes no arguments."""

    settings: AlgorithmSettings  # in a user's selector, whose parameters are in `settings.options`

    def observe(self, seen: Observation) -> None:  # noqa: B027 (a selector need not learn)
        """Learns from one task. It is called once for each, when the round that judged it closes."""

    @abstractmethod
    def select(self, online: Sequence[int], count: int, context: SelectionContext) -> Iterable[int]:
        """Returns up to `count` different devices of `online`, which holds at least that many."""
