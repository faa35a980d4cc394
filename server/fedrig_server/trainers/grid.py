"""Has fedrig's own ClientApp train the devices, over a Flower `Grid`.

A device stores its pending state under the id of the task that made it. Every task names the one that counts.
"""

from collections.abc import Sequence
from functools import lru_cache

from flwr.app import ArrayRecord, Message, RecordDict

from fedrig_core.algorithms.fedavg import Broadcast, Update
from fedrig_core.devices.task import Report, Task
from fedrig_core.net import records
from fedrig_core.submodels.base import base_tensors
from fedrig_server.checkpoint import SavedState
from fedrig_server.engine.interfaces import BroadcastOf, Screening, Trainers, Warn
from fedrig_server.federation import Federation
from fedrig_server.network.turn_result import SpooledReply
from fedrig_server.submodels.payload import PayloadWithBase
from fedrig_server.trainers.messages import TaskMessages
from fedrig_server.trainers.personal_files import PersonalFiles
from fedrig_server.trainers.replies import ReplyStore


class GridTrainers(Trainers[Update]):
    """Builds each task's message for a networked fleet, which sends it and delivers the reply."""

    def __init__(self, federation: Federation, broadcast_of: BroadcastOf, warn: Warn) -> None:
        self._federation = federation
        self._broadcast_of = broadcast_of
        self._warn = warn
        views = {width: federation.at_width(width) for width in (1.0, *federation.submodels)}
        self._messages = {
            width: TaskMessages(view.algorithm, view.layout, view.initial_model, warn)
            for width, view in views.items()
        }
        self._base_record = lru_cache(len(views))(self._write_base)  # a cohort's messages share one copy
        self.personal = PersonalFiles(federation, warn)
        self._replies = ReplyStore(warn)
        self._last_accepted: dict[int, str] = {}
        self._state_epoch = 0  # counts the times that all state was reset
        self._sent_in_epoch: dict[str, int] = {}

    def message_for(self, task: Task, node: int | None = None) -> Message:
        job, self._sent_in_epoch[task.id] = task.job, self._state_epoch
        width = self._federation.width_of(job.device)
        order = records.Order(
            task_id=task.id,
            round_number=job.round_number,
            last_accepted=self._last_accepted.get(job.device, ""),
            steps=job.steps,
            model_version=task.model_version,
            device_class=self._federation.population.class_of[job.device],
            width=width,
            last_personal=self.personal.last_task(job.device),
        )
        message = self._messages[width].write(
            order, self._sent_to(task), job.device if node is None else node
        )
        if isinstance(task.payload, PayloadWithBase):
            base = self._base_record(width, task.payload.base_bytes)
            message.content = RecordDict({"base": base, **message.content})
        return message

    def deliver(self, report: Report, reply: SpooledReply) -> None:
        self._replies.add(report.task, reply)

    def collect(self, arrived: Sequence[Task]) -> Screening:
        screening = Screening()
        for task in arrived:
            # An update that began from state which has since been reset would move the server's wrongly.
            is_current = self._sent_in_epoch[task.id] == self._state_epoch
            screening.note(task.id, self._read(task) if is_current else "state_reset")
        return screening

    def update_of(self, task: Task) -> Update:
        update = self._read(task)
        assert isinstance(update, Update)
        return update

    def settle(self, tasks: Sequence[Task], accepted: Sequence[Task]) -> None:
        if self._federation.algorithm.state_vectors:
            self._last_accepted |= {task.job.device: task.id for task in accepted}
        self.personal.commit(accepted)
        self._base_record.cache_clear()
        for task in tasks:
            self._sent_in_epoch.pop(task.id, None)
        self._replies.release(tasks)

    def reset_state(self) -> None:
        self._state_epoch += 1
        self._last_accepted.clear()
        self._warn(
            "A device had lost its algorithm state, so the server's and every device's start again from zero "
            f"(state epoch {self._state_epoch})."
        )

    def save(self) -> SavedState:
        facts = {"last_accepted": self._last_accepted, "state_epoch": self._state_epoch}
        return SavedState(facts=facts) | self.personal.save()

    def restore(self, saved: SavedState) -> None:
        self._last_accepted = {
            int(device): each for device, each in saved.facts.get("last_accepted", {}).items()
        }
        self._state_epoch = saved.facts.get("state_epoch", 0)
        self.personal.restore(saved)

    def _sent_to(self, task: Task) -> Broadcast:
        whole = self._broadcast_of(task.job.round_number, task.model_version)
        return self._federation.broadcast_at(whole, self._federation.width_of(task.job.device))

    def _write_base(self, width: float, last_bytes: int) -> ArrayRecord:
        return records.base_record(base_tensors(self._federation.at_width(width).module), last_bytes)

    def _reply_to(self, task: Task) -> Message | str:
        return self._replies.load(task)

    def _read(self, task: Task) -> Update | str:
        if isinstance(reply := self._reply_to(task), str):
            return reply
        device = task.job.device
        messages = self._messages[self._federation.width_of(device)]
        update = messages.read(reply, self._sent_to(task), self._federation.samples_used(device))
        if isinstance(update, Update) and records.PERSONAL_LOST in reply.content.metric_records["metrics"]:
            self.personal.warn_of_loss(device)
        return update
