"""Training in the server's own process, once the round's timing has settled whose updates count."""

from collections.abc import Sequence

from fedrig_core.algorithms.fedavg import Broadcast, Reply, State, Update
from fedrig_core.devices.task import Payload, Task
from fedrig_core.learning.training import Trainer
from fedrig_server.federation import Federation
from fedrig_server.rounds.interfaces import Screening


class SimulatedLearner:
    def __init__(self, federation: Federation) -> None:
        self.model = federation.initial_model
        self._federation = federation
        self._algorithm = federation.algorithm
        self._population_weight = federation.population_weight()
        self._trainer = Trainer(federation.module, federation.experiment)
        self._broadcast = Broadcast(None)
        self._states: dict[int, State] = {}
        self._pending: dict[str, tuple[Reply, State]] = {}

    def configure(self, round_number: int, cohort: Sequence[int]) -> tuple[Sequence[int], Payload]:
        self._pending.clear()
        self._broadcast = self._algorithm.broadcast(self.model, round_number)
        return cohort, self._federation.payload(self._broadcast)

    def screen(self, arrivals: Sequence[Task]) -> Screening:
        data = self._federation.data
        if data is None:
            return Screening()
        for task in arrivals:
            state = self._states.get(task.job.device, {})
            problem = self._algorithm.local_problem(self._broadcast, state)
            trained = self._trainer.train(problem, data.train.shard(task.job.device), task.job)
            self._pending[task.id] = self._algorithm.reply(self._broadcast, state, trained)
        return Screening(
            {id: "not_finite" for id, (reply, _) in self._pending.items() if not reply.is_finite()}
        )

    def aggregate(self, accepted: Sequence[Task]) -> dict[str, float]:
        if self._federation.data is None:
            self._algorithm.skip_aggregation()
            return {}
        updates = (
            Update(self._pending[task.id][0], self._federation.samples_used(task.job.device))
            for task in accepted
        )
        self.model = self._algorithm.aggregate(self.model, updates, self._population_weight)
        self._states |= {task.job.device: self._pending[task.id][1] for task in accepted}
        return self._algorithm.diagnostics
