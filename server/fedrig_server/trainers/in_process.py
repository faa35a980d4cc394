"""Trains devices in the server's own process, once the simulator has settled whose updates arrive."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fedrig_core.aggregation.screening import Fault, Screener
from fedrig_core.algorithms.fedavg import Broadcast, Reply, Update
from fedrig_core.devices.corruption import Corruption
from fedrig_core.devices.local_task import LocalTask, PersonalLayers
from fedrig_core.devices.task import Task
from fedrig_core.learning.training import Job, LocalProblem, Trained
from fedrig_core.submodels.personal import SharedLayout
from fedrig_server import tensor_store
from fedrig_server.checkpoint import SavedState, model_in, model_tensors, prefixed, unprefixed
from fedrig_server.engine.interfaces import BroadcastOf, Screening, Trainers, Warn
from fedrig_server.federation import Federation
from fedrig_server.simulator.cohort import CohortTrainer
from fedrig_server.trainers.device_states import DeviceStates, SimulatedPersonal

_VECTOR = "vector/"


class InProcessTrainers(Trainers[Update]):
    """Does what a worker and the network would, from a broadcast to a screened update."""

    def __init__(
        self,
        federation: Federation,
        trainers: Mapping[float, CohortTrainer],
        broadcast_of: BroadcastOf,
        work_dir: Path,
        warn: Warn,
    ) -> None:
        self._federation = federation
        self._trainers = trainers  # by width
        self._corruption = Corruption(federation.experiment)
        self._broadcast_of = broadcast_of
        self._screener = Screener(federation.algorithm, warn)
        self._states = DeviceStates(work_dir)
        self._personal = DeviceStates(work_dir, "personal")
        self.personal = SimulatedPersonal(self._personal)
        kept = {
            self._states: federation.algorithm.state_vectors,
            self._personal: federation.experiment.algorithm.personal,
        }
        self._stores = [store for store, is_used in kept.items() if is_used]
        self._is_users_algorithm = federation.experiment.has_own_algorithm
        # If no hook can depend on the device, one `LocalTask` serves all that train together.
        self._are_tasks_alike = not (
            self._is_users_algorithm or self._stores or federation.compressor or self._corruption.devices
        )
        self._updates: dict[str, Update] = {}  # by task id; without their tensors, if those are spooled
        self._update_bytes = (1 + len(federation.algorithm.reply_vectors)) * federation.initial_model.nbytes
        self._spool = tensor_store.TensorStore[str](work_dir / "updates", 0)
        self._spool.tidy()  # after a run that was killed

    def collect(self, arrived: Sequence[Task]) -> Screening:
        screening = Screening()
        spools = (len(self._updates) + len(arrived)) * self._update_bytes > tensor_store.MEMORY_BYTES
        alike: dict[tuple[int, int, float], dict[int, Task]] = {}
        for task in sorted(arrived, key=lambda task: (task.job.round_number, task.job.device)):
            kind = task.job.round_number, task.model_version, self._federation.width_of(task.job.device)
            alike.setdefault(kind, {})[task.job.device] = task
        for (round_number, version, width), tasks in alike.items():
            sent = self._federation.broadcast_at(self._broadcast_of(round_number, version), width)
            self._train(tasks, width, sent, screening, spools)
        return screening

    def update_of(self, task: Task) -> Update:
        update = self._updates[task.id]
        if task.id not in self._spool:
            return update
        tensors = self._spool.get(task.id)
        vectors = unprefixed(_VECTOR, tensors)
        model = model_in(tensors) if len(tensors) > len(vectors) else None
        return replace(update, reply=Reply(model, vectors, update.reply.loss_before))

    def settle(self, tasks: Sequence[Task], accepted: Sequence[Task]) -> None:
        for store in self._stores:
            for task in accepted:
                store.commit(task.job)
            for task in tasks:
                store.discard(task.job)
        for task in tasks:
            if self._updates.pop(task.id, None) and task.id in self._spool:
                self._spool.remove(task.id)

    def reset_state(self) -> None:
        self._states.clear()

    def save(self) -> SavedState:
        return self._states.save() | self._personal.save()

    def restore(self, saved: SavedState) -> None:
        self._states.restore(saved)
        self._personal.restore(saved)

    def tidy(self) -> None:
        self._states.tidy()
        self._personal.tidy()

    def _train(
        self, tasks: dict[int, Task], width: float, sent: Broadcast, screening: Screening, spools: bool
    ) -> None:
        """Trains tasks of one round and one width. The two inner functions run on the training threads."""
        compressor = self._federation.at_width(width).compressor
        training: dict[int, LocalTask] = {}
        common: tuple[LocalTask, LocalProblem] | None = None

        def problem_of(job: Job) -> LocalProblem:
            nonlocal common
            if common:
                training[job.device], problem = common
                return problem
            task = training[job.device] = self._local_task(tasks[job.device], width, sent)
            problem = task.local_problem()
            if self._are_tasks_alike:
                common = task, problem
            return problem

        def deliver(jobs: list[Job], results: list[Trained]) -> None:
            answered, updates = [], []
            for job, trained in zip(jobs, results, strict=True):
                task, answer = tasks[job.device], training.pop(job.device).make_reply(trained, compressor)
                if isinstance(answer, Fault):
                    screening.rejections[task.id] = self._screener.reject(answer)
                    continue
                reply, samples = answer.reply, self._federation.samples_used(job.device)
                if compressor and answer.coded:
                    reply = compressor.decode(answer.coded, sent.model)
                answered.append((task, answer))
                updates.append(Update(reply, samples, trained.loss_rms))
            for (task, answer), update in zip(answered, self._screener.screen_together(updates), strict=True):
                screening.note(task.id, update)
                if isinstance(update, Update):
                    self._states.propose(task.job, answer.pending)
                    self._personal.propose(task.job, answer.personal)
                    self._updates[task.id] = self._spooled(task.id, update) if spools else update

        self._trainers[width].train([task.job for task in tasks.values()], problem_of, deliver)

    def _local_task(self, task: Task, width: float, sent: Broadcast) -> LocalTask:
        federation, job = self._federation.at_width(width), task.job
        if self._is_users_algorithm:  # no built-in hook reads its context
            sent = replace(sent, context=federation.context_of(task))
        state, personal = self._states.committed(job.device), None
        if isinstance(federation.layout, SharedLayout):
            personal = PersonalLayers(federation.layout, self._personal.committed(job.device))
        return LocalTask(federation.algorithm, job, sent, state, personal, self._corruption)

    def _spooled(self, task_id: str, update: Update) -> Update:
        reply = update.reply
        model = model_tensors(reply.model) if reply.model else {}
        self._spool.put(task_id, model | prefixed(_VECTOR, reply.vectors))
        return replace(update, reply=Reply(None, loss_before=reply.loss_before))
