"""Runs the device's side of an algorithm for one task. Workers and the simulator share this code."""

from typing import NamedTuple

from fedrig_core.aggregation.screening import Fault
from fedrig_core.algorithms.fedavg import Broadcast, FedAvg, Reply, State
from fedrig_core.compression.replies import Coded, Compressor
from fedrig_core.learning.training import Job, LocalProblem, Trained
from fedrig_core.user_code.checked_algorithm import CheckedAlgorithm
from fedrig_core.user_code.hook_values import WrongReplyError


class Answer(NamedTuple):
    """Holds a device's reply after training, and its new state."""

    reply: Reply
    coded: Coded | None  # under compression, this is uploaded in place of the reply's tensors
    pending: State  # counts only if the update is accepted


class LocalTask:
    """Calls the hooks before and after a device's training. `broadcast` and `state` are never changed."""

    def __init__(self, algorithm: FedAvg, job: Job, broadcast: Broadcast, state: State) -> None:
        self._job, self._base = job, broadcast.model
        if isinstance(algorithm, CheckedAlgorithm):
            algorithm, broadcast, state = algorithm.for_task(job, broadcast, state)
        self._algorithm, self._broadcast, self._state = algorithm, broadcast, state

    def local_problem(self) -> LocalProblem:
        return self._algorithm.local_problem(self._broadcast, self._state)

    def make_reply(self, trained: Trained, compressor: Compressor | None) -> Answer | Fault:
        try:
            reply, pending = self._algorithm.reply(self._broadcast, self._state, trained)
        except WrongReplyError as error:
            return Fault("wrong_shape", str(error))
        if compressor is None:
            return Answer(reply, None, pending)
        coded = compressor.encode(reply, self._base, self._job)
        if pending:
            sent = compressor.decode(coded, self._base)
            pending = self._algorithm.state_as_sent(self._broadcast, self._state, sent, pending)
        return Answer(reply, coded, pending)
