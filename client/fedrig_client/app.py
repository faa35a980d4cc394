"""Defines fedrig's ClientApp, which reads the run config's "experiment" and the node's "partition-id"."""

from functools import lru_cache
from pathlib import Path

from flwr.app import Context, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from torch import nn

from fedrig_client import pacing
from fedrig_client.run_files import DATA_ROOT_KEY
from fedrig_core.aggregation.screening import Fault
from fedrig_core.algorithms.fedavg import Update
from fedrig_core.boards.places import load_data
from fedrig_core.compression.replies import compressor_for
from fedrig_core.data.federated import Shard, Split
from fedrig_core.data.prepared import data_root
from fedrig_core.devices.corruption import Corruption
from fedrig_core.devices.local_task import LocalTask
from fedrig_core.errors import UserCodeError
from fedrig_core.experiment.schema import Experiment
from fedrig_core.failures import describe_failure
from fedrig_core.learning.objective import Objective
from fedrig_core.learning.training import Job, Trainer
from fedrig_core.net import records
from fedrig_core.user_code.checked_algorithm import with_checks
from fedrig_core.user_code.lookup import build_algorithm, find_task, forget_files

app = ClientApp()


class TrainingSetup:
    """Holds what a worker builds once for a run, and uses for every task."""

    def __init__(self, experiment: Experiment, module: nn.Module, objective: Objective) -> None:
        self.seed, self.training = experiment.seed, experiment.training
        self.trainer = Trainer(module, experiment, objective)
        layout = self.trainer.layout
        self.algorithm = with_checks(build_algorithm(experiment), layout.read(module), layout.shapes)
        self.compressor = compressor_for(self.algorithm, self.trainer.layout.parameter_count)
        self.corruption = Corruption(experiment)


@lru_cache(maxsize=1)
def _training_setup(experiment_json: str, root: Path) -> tuple[TrainingSetup, Split]:
    experiment = Experiment.model_validate_json(experiment_json)
    task = find_task(experiment)
    setup = TrainingSetup(experiment, task.build_model(experiment), task.objective)
    return setup, load_data(experiment, task, root).train


def forget_run() -> None:
    """The next run may name the same files, with other contents."""
    _training_setup.cache_clear()
    forget_files()


def _device(context: Context) -> tuple[TrainingSetup, int, Shard]:
    root = Path(str(context.run_config.get(DATA_ROOT_KEY) or data_root()))
    setup, data = _training_setup(str(context.run_config["experiment"]), root)
    device = int(context.node_config["partition-id"])
    return setup, device, data.shard(device)


@app.query()
def register(message: Message, context: Context) -> Message:
    """The device states how much data it holds."""
    _, device, shard = _device(context)
    metrics = MetricRecord({"partition-id": device, "num-examples": len(shard)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


@app.train()
def train(message: Message, context: Context) -> Message:
    setup, device, shard = _device(context)
    try:
        return train_on(setup, device, shard, message, context)
    except (KeyboardInterrupt, pacing.TrainingStopped):
        raise
    except BaseException as error:
        experiment = Experiment.model_validate_json(str(context.run_config["experiment"]))
        if not experiment.own_files:
            raise
        raise UserCodeError(describe_failure(error, experiment.own_files)) from error


def train_on(setup: TrainingSetup, device: int, shard: Shard, message: Message, context: Context) -> Message:
    layout, training = setup.trainer.layout, setup.training
    order, broadcast = records.read_task(layout, message.content, setup.seed, device)
    message.content.clear()  # a second copy of the model, which would last all through training

    # State is kept under the id of the task that made it. The server says which one counts.
    if order.last_accepted and setup.algorithm.state_vectors and order.last_accepted not in context.state:
        reason = f"device {device} has no state from task {order.last_accepted}"
        return Message(Error(records.STATE_MISSING_CODE, reason), reply_to=message)
    for task_id in set(context.state) - {order.last_accepted}:
        del context.state[task_id]
    committed = context.state.array_records.get(order.last_accepted)
    state = records.from_record(committed) if committed else {}

    job = Job(
        device, order.round_number, order.steps or training.epochs * training.steps_per_epoch(len(shard))
    )
    task = LocalTask(setup.algorithm, job, broadcast, state)
    del broadcast, state
    problem = task.local_problem()
    trained = setup.corruption.apply(job, problem, setup.trainer.train(problem, shard, job, pacing.keep_pace))
    del problem
    answer, loss_rms = task.make_reply(trained, setup.compressor), trained.loss_rms
    del task, trained  # writing the reply makes another copy of the model
    if isinstance(answer, Fault):
        return Message(Error(records.WRONG_REPLY_CODE, answer.explanation), reply_to=message)
    if setup.algorithm.state_vectors:  # an empty state is stored too, or it would pass for a lost one
        context.state[order.task_id] = records.to_record(answer.pending)
    update = Update(answer.reply, training.samples_used(len(shard)), loss_rms)
    return Message(records.write_update(layout, update, job.steps, answer.coded), reply_to=message)
