"""What a network does between a broadcast and a screened update, done in the simulator's own process."""

from collections.abc import Callable, Sequence

from fedrig_core.aggregation.screening import Fault, Screener
from fedrig_core.algorithms.fedavg import Broadcast, State, Update
from fedrig_core.devices.local_task import LocalTask
from fedrig_core.learning.training import Job, LocalProblem, Trained
from fedrig_server.federation import Federation
from fedrig_server.simulator.cohort import CohortTrainer


class Exchange:
    def __init__(self, federation: Federation, trainer: CohortTrainer, warn: Callable[[str], None]) -> None:
        self._federation = federation
        self._trainer = trainer
        self._screener = Screener(federation.algorithm, warn)

    def run(
        self,
        jobs: Sequence[Job],
        broadcast: Broadcast,
        state_of: Callable[[int], State],
        keep: Callable[[int, Update, State], None],
    ) -> dict[int, str]:
        """Trains one round's jobs, and returns the causes of rejection by device.

        `keep` gets each device's sound update and pending state, on one of the training threads.
        """
        federation, compressor = self._federation, self._federation.compressor
        training: dict[int, LocalTask] = {}
        causes: dict[int, str] = {}

        def problem_of(job: Job) -> LocalProblem:
            task = training[job.device] = LocalTask(
                federation.algorithm, job, broadcast, state_of(job.device)
            )
            return task.local_problem()

        def deliver(job: Job, trained: Trained) -> None:
            answer = training.pop(job.device).make_reply(trained, compressor)
            if isinstance(answer, Fault):
                causes[job.device] = self._screener.reject(answer)
                return
            reply = answer.reply
            if compressor and answer.coded:
                reply = compressor.decode(answer.coded, broadcast.model)
            found = self._screener.screen(
                Update(reply, federation.samples_used(job.device), trained.loss_rms)
            )
            if isinstance(found, str):
                causes[job.device] = found
            else:
                keep(job.device, found, answer.pending)

        self._trainer.train(jobs, problem_of, deliver)
        return causes
