"""Plays a Flower app's own SecAgg+ workflow, and hands its result to the app's strategy."""

from collections.abc import Sequence
from dataclasses import replace

from flwr.app import Message, RecordDict
from flwr.server.workflow import SecAggPlusWorkflow

from fedrig_core.devices.task import Report, Task
from fedrig_core.errors import ExperimentError
from fedrig_core.experiment.secure_aggregation import LEAST_THRESHOLD
from fedrig_core.net import flower_internals
from fedrig_core.net.secagg_plus import as_trial
from fedrig_core.secure_sum.set_up import Exchange, SetUp
from fedrig_server.engine.interfaces import Screening
from fedrig_server.flower.apps.aggregator import AppAggregator
from fedrig_server.flower.apps.federation import AppFederation
from fedrig_server.flower.apps.trainers import AppTrainers
from fedrig_server.flower.secagg_workflow import SecureSum, StagedWorkflow
from fedrig_server.network.turn_result import SpooledReply

_records, _ = flower_internals.legacy_parts()


def with_secure_rounds(federation: AppFederation, workflow: SecAggPlusWorkflow) -> AppFederation:
    """Returns the federation with the keys that choose the schedule. They only forecast the workflow."""
    experiment, shares = federation.experiment, workflow.num_shares
    if experiment.select < LEAST_THRESHOLD:
        raise ExperimentError("the app's SecAgg+ workflow needs two devices at least. Raise round.select.")
    shares = shares if isinstance(shares, int) else round(shares * experiment.invited)
    keys = {"secure_aggregation": True, "shares": max(3, shares | 1), "threshold": LEAST_THRESHOLD}
    privacy = experiment.privacy.model_copy(update=keys)
    return replace(federation, experiment=experiment.model_copy(update={"privacy": privacy}))


class SecureAppTrainers(AppTrainers):
    """Sends the workflow's messages. As under Flower, the strategy gets the mean in every result."""

    def __init__(self, federation: AppFederation, app: AppAggregator, workflow: SecAggPlusWorkflow) -> None:
        super().__init__(federation, app)
        self._workflow, self._stages = workflow, StagedWorkflow(app.warn_once)
        self._summed: SecureSum | None = None

    def trial_messages(self) -> list[Message]:
        return [*map(as_trial, super().trial_messages())]

    def sum_securely(self, set_up: SetUp, exchange: Exchange) -> bool:
        app = self._app
        orders = {
            each: _records.recorddict_to_fitins(app.messages[each].content, True) for each in set_up.devices
        }
        self._summed = self._stages.play(
            self._workflow, set_up, exchange, app.round_number, orders, app.arrays
        )
        return self._summed is not None

    def message_for(self, task: Task) -> Message:
        return self._stages.messages[task.job.device]

    def deliver(self, report: Report, reply: SpooledReply) -> None:
        self._stages.add_reply(report.task, reply)
        if report.task.trains:
            self._note_samples(report.task, reply)

    def collect(self, arrived: Sequence[Task]) -> Screening:
        screening, errors = Screening(), []
        for task in arrived:
            if isinstance(reply := self._stages.sound_reply(task), str):
                screening.note(task.id, reply)
            elif reply.has_error():
                screening.note(task.id, "error")
                errors.append(reply)
        if any(task.trains for task in arrived):
            self._app.note_errors("training", errors, len(arrived))
        return screening

    def update_of(self, task: Task) -> Message:
        assert self._summed is not None
        content: RecordDict = _records.fitres_to_recorddict(self._summed.results[task.job.device], True)
        return Message(content, reply_to=self._app.messages[task.job.device])
