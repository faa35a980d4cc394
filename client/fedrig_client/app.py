"""fedrig's Flower ClientApp. It needs the run config's "experiment" and the node config's "partition-id"."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

from flwr.app import Context, Error, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from fedrig_client import pacing
from fedrig_core.algorithms import Algorithm
from fedrig_core.algorithms.fedavg import Update
from fedrig_core.boards.places import load_data
from fedrig_core.compression.replies import Compressor, compressor_for
from fedrig_core.data.federated import Shard, Split
from fedrig_core.data.prepared import data_root
from fedrig_core.devices.corruption import Corruption
from fedrig_core.errors import UserCodeError
from fedrig_core.experiment.schema import Experiment, Training
from fedrig_core.failures import describe_failure
from fedrig_core.learning.training import Job, Trainer
from fedrig_core.net import records
from fedrig_core.own.lookup import build_algorithm, find_task, forget_files

app = ClientApp()


@dataclass(frozen=True)
class Workbench:
    training: Training
    algorithm: Algorithm
    trainer: Trainer
    corruption: Corruption

    @cached_property
    def compressor(self) -> Compressor | None:
        return compressor_for(self.algorithm, self.trainer.layout.parameter_count)


@lru_cache(maxsize=1)
def _workbench(experiment_json: str) -> tuple[Workbench, Split]:
    experiment = Experiment.model_validate_json(experiment_json)
    task = find_task(experiment)
    trainer = Trainer(task.build_model(experiment), experiment, task.objective)
    data = load_data(experiment, task, data_root()).train
    return Workbench(experiment.training, build_algorithm(experiment), trainer, Corruption(experiment)), data


def forget_run() -> None:
    """The next run may name the same files, with other contents."""
    _workbench.cache_clear()
    forget_files()


def _device(context: Context) -> tuple[Workbench, int, Shard]:
    bench, data = _workbench(str(context.run_config["experiment"]))
    device = int(context.node_config["partition-id"])
    return bench, device, data.shard(device)


@app.query()
def register(message: Message, context: Context) -> Message:
    """The device states how much data it holds."""
    _, device, shard = _device(context)
    metrics = MetricRecord({"partition-id": device, "num-examples": len(shard)})
    return Message(RecordDict({"metrics": metrics}), reply_to=message)


@app.train()
def train(message: Message, context: Context) -> Message:
    bench, device, shard = _device(context)
    try:
        return train_on(bench, device, shard, message, context)
    except (KeyboardInterrupt, pacing.TrainingStopped):
        raise
    except BaseException as error:
        experiment = Experiment.model_validate_json(str(context.run_config["experiment"]))
        if not experiment.own_files:
            raise
        raise UserCodeError(describe_failure(error, experiment.own_files)) from error


def train_on(bench: Workbench, device: int, shard: Shard, message: Message, context: Context) -> Message:
    layout, training = bench.trainer.layout, bench.training
    order, broadcast = records.read_task(layout, message.content)
    message.content.clear()  # a second copy of the model, which would last all through training

    # State is kept under the id of the task that made it. The server says which one counts.
    if order.last_accepted and bench.algorithm.state_vectors and order.last_accepted not in context.state:
        reason = f"device {device} has no state from task {order.last_accepted}"
        return Message(Error(records.STATE_MISSING_CODE, reason), reply_to=message)
    for task_id in set(context.state) - {order.last_accepted}:
        del context.state[task_id]
    committed = context.state.array_records.get(order.last_accepted)
    state = records.from_record(committed) if committed else {}

    job = Job(
        device, order.round_number, order.steps or training.epochs * training.steps_per_epoch(len(shard))
    )
    problem = bench.algorithm.local_problem(broadcast, state)
    trained = bench.corruption.apply(job, problem, bench.trainer.train(problem, shard, job, pacing.keep_pace))
    reply, pending = bench.algorithm.reply(broadcast, state, trained)
    update, coded = Update(reply, training.samples_used(len(shard)), trained.loss_rms), None
    del problem, trained  # encoding the reply makes another copy of the model
    if bench.compressor:
        coded, pending = bench.compressor.send(job, broadcast, state, reply, pending)
    del broadcast, state
    if pending:
        context.state[order.task_id] = records.to_record(pending)
    return Message(records.write_update(layout, update, job.steps, coded), reply_to=message)
