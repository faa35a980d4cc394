"""Has Flower's SecAgg+ sum the updates of fedrig's own client, on a networked fleet."""

from collections.abc import Sequence

from flwr.app import ArrayRecord, Message, MessageType, RecordDict
from flwr.common import FitIns, Parameters, parameters_to_ndarrays
from flwr.server.workflow import SecAggPlusWorkflow

from fedrig_core.aggregation.screening import Fault, Screener
from fedrig_core.algorithms.fedavg import Update
from fedrig_core.devices.task import Report, Task
from fedrig_core.net import records
from fedrig_core.net.secagg_plus import NOT_FINITE_CODE, PROTOCOL_RECORD, RATIO_KEY
from fedrig_core.secure_sum.encoding import MODULUS
from fedrig_core.secure_sum.set_up import Exchange, SetUp
from fedrig_server.engine.interfaces import BroadcastOf, Screening, Warn
from fedrig_server.federation import Federation
from fedrig_server.flower.secagg_workflow import StagedWorkflow
from fedrig_server.network.turn_result import SpooledReply
from fedrig_server.trainers.grid import GridTrainers
from fedrig_server.trainers.secure_mean import MeanTrainers

_CAUSES = {records.STATE_MISSING_CODE: "state_missing", NOT_FINITE_CODE: "not_finite"}


class SecAggTrainers(MeanTrainers):
    """Sends the workflow's messages, with the task in the third stage, and screens what it can see."""

    _plain: GridTrainers

    def __init__(
        self, plain: GridTrainers, federation: Federation, broadcast_of: BroadcastOf, warn: Warn
    ) -> None:
        super().__init__(plain, federation, broadcast_of, warn)
        self._stages = StagedWorkflow(self._warn_once)
        self._screener = Screener(federation.algorithm, warn)
        self._uploaded_bytes: dict[str, int] = {}

    def sum_securely(self, set_up: SetUp, exchange: Exchange) -> bool:
        workflow = SecAggPlusWorkflow(
            1.0,
            1.0,
            max_weight=1.0,
            clipping_range=self._encoding.value_range,
            quantization_range=self._encoding.levels,
            modulus_range=MODULUS,
        )
        # The constructor would refuse two shares, or a threshold of all of them, which survivors may need.
        workflow.num_shares, workflow.reconstruction_threshold = set_up.shares, set_up.threshold
        orders = dict.fromkeys(set_up.devices, FitIns(Parameters([], ""), {}))
        if summed := self._stages.play(workflow, set_up, exchange, 0, orders, ArrayRecord()):
            (mean,) = parameters_to_ndarrays(next(iter(summed.results.values())).parameters)
            self._take(mean.astype(float), summed.tasks)
        return summed is not None

    def message_for(self, task: Task) -> Message:
        content = RecordDict(
            {PROTOCOL_RECORD: self._stages.messages[task.job.device].content[PROTOCOL_RECORD]}
        )
        if task.trains:
            self._start(task)  # which refuses a broadcast without the model
            content.update(self._plain.message_for(task).content)
            content.config_records["config"][RATIO_KEY] = self._ratio(task)
        return Message(content, task.job.device, MessageType.TRAIN)

    def deliver(self, report: Report, reply: SpooledReply) -> None:
        self._stages.add_reply(report.task, reply)
        self._uploaded_bytes[report.task.id] = report.uploaded_bytes

    def collect(self, arrived: Sequence[Task]) -> Screening:
        screening = Screening()
        for task in arrived:
            if (found := self._read(task)) is not None:
                screening.note(task.id, found)
        self._uploaded_bytes.clear()
        return screening

    def _read(self, task: Task) -> Update | str | None:
        """Returns the cause of a rejection, or else what a training task's reply says outside its mask."""
        if isinstance(reply := self._stages.sound_reply(task), str):
            return reply
        if reply.has_error() and reply.error.code == records.WRONG_REPLY_CODE:
            return self._screener.reject(Fault("wrong_shape", reply.error.reason or ""))
        if reply.has_error():
            return _CAUSES.get(reply.error.code, "error")
        if self._uploaded_bytes[task.id] != task.payload.upload_bytes:
            return "wrong_shape"
        if not task.trains:
            return None
        try:
            outside = RecordDict({"metrics": reply.content["metrics"], "vectors": ArrayRecord()})
            update = records.read_update(self._federation.layout, outside)
        except (KeyError, TypeError):
            return "malformed"
        if records.PERSONAL_LOST in outside["metrics"]:
            self._plain.personal.warn_of_loss(task.job.device)
        return self._screener.screen(update, self._federation.samples_used(task.job.device))
