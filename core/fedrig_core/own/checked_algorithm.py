"""Running a user's algorithm so that it gives the same result on every fleet.

In the simulator both halves and all devices share one process, and on a network they do not. So a hook gets
copies, what it returns is checked and copied, its random draws are seeded, and it remembers nothing.
fedrig's own algorithms keep those rules by themselves, and run without this cost.
"""

import copy
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NoReturn

from torch import Tensor

from fedrig_core import seeds
from fedrig_core.algorithms.fedavg import Broadcast, FedAvg, Reply, State, Update
from fedrig_core.errors import InputError
from fedrig_core.experiment.schema import names_a_file
from fedrig_core.learning.randomness import GENERATOR_LOCK
from fedrig_core.learning.training import Job, LocalProblem, Trained
from fedrig_core.learning.weights import Weights
from fedrig_core.net.app_code import seeded
from fedrig_core.own.hook_memory import DEVICE_HOOKS, HookMemory, replaced
from fedrig_core.own.hook_values import HookValues, WrongReplyError, copy_diagnostics, copy_tensors
from fedrig_core.own.lookup import path_of

_DECLARATIONS = (
    *("name", "label", "reply_vectors", "state_vectors"),
    *("measures_loss", "weighs_by_loss", "needs_everyone"),
)
_SERVER_MEMBERS = ("server_state", "diagnostics")


def with_checks(algorithm: FedAvg, model: Weights) -> FedAvg:
    """Wraps an algorithm if it is the user's. `model` gives the shapes and types that it has to keep to."""
    return CheckedAlgorithm(algorithm, model) if names_a_file(algorithm.settings.name) else algorithm


class CheckedAlgorithm(FedAvg):
    """Its own `server_state` and `diagnostics` are those of the last round that succeeded."""

    def __init__(self, own: FedAvg, model: Weights) -> None:
        super().__init__(own.experiment)
        vars(self).update({name: getattr(own, name) for name in _DECLARATIONS})
        self._own = own
        self._values, self._memory = HookValues(self, model), HookMemory(own)
        # Where only the server's half differs from FedAvg's, tasks need no checks, which are slow.
        self._has_plain_devices = not own.reply_vectors and all(
            getattr(getattr(own, hook), "__func__", None) is getattr(FedAvg, hook) for hook in DEVICE_HOOKS
        )
        self._round_number = self._device = 0
        self._commit()

    # The device's half.

    def for_task(self, job: Job, broadcast: Broadcast, state: State) -> tuple[FedAvg, Broadcast, State]:
        """Returns the hooks for one task, and that task's own copies of what they get."""
        if self._has_plain_devices and broadcast.wants_model:
            return self._own, broadcast, state
        hooks = copy.copy(self)
        hooks._round_number, hooks._device = job.round_number, job.device
        return hooks, self._values.broadcast(broadcast), copy_tensors(state, "a device's state")

    def local_problem(self, broadcast: Broadcast, state: State) -> LocalProblem:
        with self._on_device("local_problem"):
            problem = self._own.local_problem(broadcast, state)
            with self._blamed():
                return self._values.problem(problem)

    def reply(self, broadcast: Broadcast, state: State, trained: Trained) -> tuple[Reply, State]:
        with self._on_device("reply"):
            returned: object = self._own.reply(broadcast, state, trained)
            with self._blamed():
                match returned:
                    case (Reply() as reply, state_returned):
                        pending = self._values.state(state_returned)
                    case _:
                        raise ValueError("reply should return a fedrig.Reply and the device's next state")
            try:
                return self._values.reply(reply, broadcast.wants_model), pending
            except ValueError as error:
                raise WrongReplyError(str(error)) from error

    def state_as_sent(self, broadcast: Broadcast, state: State, sent: Reply, pending: State) -> State:
        with self._on_device("state_as_sent"):
            sent = self._values.reply(sent, broadcast.wants_model)
            pending = self._own.state_as_sent(broadcast, state, sent, pending)
            with self._blamed():
                return self._values.state(pending)

    # The server's half.

    def broadcast(self, model: Weights, round_number: int) -> Broadcast:
        """Fleets differ in their trial calls, so each call starts from the last round that succeeded."""
        self._round_number = round_number
        self._roll_back()
        with GENERATOR_LOCK, self._generators_seeded("broadcast"), self._calling("broadcast"):
            broadcast = self._own.broadcast(self._values.model(model, "the model"), round_number)
        with self._blamed():
            return self._values.broadcast(broadcast)

    def aggregate(self, model: Weights, updates: Iterable[Update], population_weight: float) -> Weights:
        """The updates need no copies: each was made for the server, and is read only here."""
        self._own.scratch_dir = self.scratch_dir
        with self._calling("combine"):
            model = self._own.aggregate(self._values.model(model, "the model"), updates, population_weight)
        self._commit()
        with self._blamed():
            return self._values.model(model, "the combined model")

    def combine(self, x: Tensor, replies: Iterable[tuple[float, Reply]], population_weight: float) -> Tensor:
        with self._calling("combine"):
            combined = self._own.combine(x.clone(), replies, population_weight)
        self._commit()
        return combined

    def weight(self, samples: int) -> float:
        return self._own.weight(samples)

    def skip_aggregation(self) -> None:
        self._own.skip_aggregation()
        self._commit()

    def reset_state(self) -> None:
        self._roll_back()
        self._own.reset_state()
        self._commit()

    def _commit(self) -> None:
        with self._blamed():
            self.server_state = copy_tensors(self._own.server_state, "self.server_state")
            self.diagnostics = copy_diagnostics(self._own.diagnostics)

    def _roll_back(self) -> None:
        self._own.server_state = copy_tensors(self.server_state, "self.server_state")
        self._own.diagnostics = dict(self.diagnostics)

    @contextmanager
    def _on_device(self, hook: str) -> Iterator[None]:
        absent = {name: _OnlyOnServer(name) for name in _SERVER_MEMBERS}
        with (
            GENERATOR_LOCK,
            replaced(vars(self._own), absent),
            self._generators_seeded(hook),
            self._calling(hook, may_change=()),
        ):
            yield

    @contextmanager
    def _calling(self, hook: str, may_change: tuple[str, ...] = _SERVER_MEMBERS) -> Iterator[None]:
        """The lock also keeps the simulator's threads from running the user's hooks at once."""
        with GENERATOR_LOCK, seeded(self._seed(hook)):
            before = self._memory.snapshot(may_change)
            yield
            after = self._memory.snapshot(may_change)
        if changed := sorted(name for name in before | after if before.get(name) != after.get(name)):
            # Neither a checkpoint nor a device's next worker would have it.
            if changed[0].removeprefix("self.") in _SERVER_MEMBERS:
                mend = "That exists only on the server"
            elif may_change:
                mend = "Keep that in self.server_state, and broadcast what devices need of it"
            else:
                mend = "Keep that in the device's state"
            raise InputError(self._message(f"it remembers {changed[0]} in {hook}. {mend}"))

    def _generators_seeded(self, hook: str) -> AbstractContextManager[None]:
        return self._memory.generators_seeded(lambda name: self._seed(f"{hook} with {name}"))

    def _seed(self, purpose: str) -> int:
        return seeds.draw_bits(
            self.experiment.seed, f"own algorithm's {purpose}", self._round_number, self._device
        )

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise InputError(self._message(error)) from error

    def _message(self, fault: object) -> str:
        return f"{path_of(self.settings.name)}: {fault}."


class _OnlyOnServer:
    """Takes the place of the server's state while a device's hook runs, and refuses every use."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _refuse(self, *arguments: object) -> NoReturn:
        raise ValueError(
            f"self.{self._name} exists only on the server. Send what the other side needs as a vector"
        )

    __getitem__ = __setitem__ = __iter__ = __len__ = __ior__ = _refuse
    get = items = keys = values = pop = setdefault = update = clear = copy = _refuse
