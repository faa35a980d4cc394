"""Runs the device's side of an algorithm for one task. Workers and the simulator share this code."""

from dataclasses import dataclass
from typing import NamedTuple

from fedrig_core.aggregation.screening import Fault
from fedrig_core.algorithms.fedavg import Broadcast, FedAvg, Reply, State
from fedrig_core.compression.replies import Coded, Compressor
from fedrig_core.devices.corruption import Corruption
from fedrig_core.learning.training import Job, LocalProblem, Trained
from fedrig_core.submodels.personal import Personal, SharedLayout
from fedrig_core.user_code.checked_algorithm import CheckedAlgorithm
from fedrig_core.user_code.hook_values import WrongReplyError


class Answer(NamedTuple):
    """Holds a device's reply after training, and its new state."""

    reply: Reply
    coded: Coded | None  # under compression, this is uploaded in place of the reply's tensors
    pending: State  # counts only if the update is accepted
    personal: Personal  # and so do these


@dataclass(frozen=True)
class PersonalLayers:
    """Holds a device's personal tensors as its task begins, and their place in the model."""

    layout: SharedLayout
    tensors: Personal


class LocalTask:
    """Calls the hooks before and after a device's training. `broadcast` and `state` are never changed.

    Only a user's algorithm, compression and corruption read `job`. Without them, the simulator shares one
    instance among devices that have neither state nor personal layers.
    """

    def __init__(
        self,
        algorithm: FedAvg,
        job: Job,
        broadcast: Broadcast,
        state: State,
        personal: PersonalLayers | None = None,
        corruption: Corruption | None = None,
    ) -> None:
        self._job, self._base = job, broadcast.model
        self._personal = personal
        self._corruption = corruption if corruption and job.device in corruption.devices else None
        if isinstance(algorithm, CheckedAlgorithm):
            algorithm, broadcast, state = algorithm.for_task(job, broadcast, state)
        self._algorithm, self._broadcast, self._state = algorithm, broadcast, state

    def local_problem(self) -> LocalProblem:
        """Returns how to train the whole of the device's model."""
        problem, personal = self._algorithm.local_problem(self._broadcast, self._state), self._personal
        if self._corruption:  # otherwise it would keep a copy of the model for nothing
            self._problem = problem
        return personal.layout.whole_problem(problem, personal.tensors) if personal else problem

    def make_reply(self, trained: Trained, compressor: Compressor | None) -> Answer | Fault:
        trained, kept = self._personal.layout.apart(trained) if self._personal else (trained, {})
        if self._corruption:  # of what the device sends, and not of what it keeps
            trained = self._corruption.apply(self._job, self._problem, trained)
        try:
            reply, pending = self._algorithm.reply(self._broadcast, self._state, trained)
        except WrongReplyError as error:
            return Fault("wrong_shape", str(error))
        if compressor is None:
            return Answer(reply, None, pending, kept)
        coded = compressor.encode(reply, self._base, self._job)
        if pending:
            sent = compressor.decode(coded, self._base)
            pending = self._algorithm.state_as_sent(self._broadcast, self._state, sent, pending)
        return Answer(reply, coded, pending, kept)
