"""How a task and its update are laid out in Flower's records.

The model is an ordinary state dict under "arrays", and the sample count is "num-examples", as Flower's own
strategies expect.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, MetricRecord, RecordDict
from torch import Tensor

from fedrig_core.algorithms.fedavg import Broadcast, Reply, Update
from fedrig_core.learning.weights import Layout, Weights

STATE_MISSING_CODE, CLIENT_FAILED_CODE = 1001, 2  # of Flower's `Error`; 2 is its own code for an exception


@dataclass(frozen=True)
class Order:
    """What a task says beside its arrays."""

    task_id: str
    round_number: int
    last_accepted: str  # the task whose pending state counts; empty for none
    steps: int | None  # None for full work


def to_record(tensors: Mapping[str, Tensor]) -> ArrayRecord:
    return ArrayRecord({name: Array(value.numpy()) for name, value in tensors.items()})


def from_record(record: ArrayRecord) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array.numpy()) for name, array in record.items()}


def write_arrays(layout: Layout, model: Weights | None, vectors: Mapping[str, Tensor]) -> RecordDict:
    content = RecordDict({"vectors": to_record(vectors)})
    if model is not None:
        content["arrays"] = to_record(layout.named(model))
    return content


def write_order(order: Order, wants_model: bool) -> ConfigRecord:
    config = ConfigRecord(
        {
            "task-id": order.task_id,
            "server-round": order.round_number,
            "last-accepted": order.last_accepted,
            "wants-model": wants_model,
        }
    )
    if order.steps is not None:
        config["steps"] = order.steps
    return config


def read_task(layout: Layout, content: RecordDict) -> tuple[Order, Broadcast]:
    config = content.config_records["config"]
    round_number, steps = config["server-round"], config.get("steps")
    assert isinstance(round_number, int) and isinstance(steps, int | None)
    order = Order(str(config["task-id"]), round_number, str(config["last-accepted"]), steps)
    return order, Broadcast(*_read_arrays(layout, content), wants_model=bool(config["wants-model"]))


def write_update(layout: Layout, update: Update, steps: int) -> RecordDict:
    content = write_arrays(layout, update.reply.model, update.reply.vectors)
    metrics = content["metrics"] = MetricRecord({"num-examples": update.samples, "steps": steps})
    if update.reply.loss_before is not None:
        metrics["loss-before"] = update.reply.loss_before
    return content


def read_update(layout: Layout, content: RecordDict) -> Update:
    metrics = content.metric_records["metrics"]
    samples, loss = metrics["num-examples"], metrics.get("loss-before")
    if not isinstance(samples, int) or not isinstance(loss, float | None):
        raise TypeError("a metric has the wrong type")
    return Update(Reply(*_read_arrays(layout, content), loss), samples)


def _read_arrays(layout: Layout, content: RecordDict) -> tuple[Weights | None, dict[str, Tensor]]:
    arrays = content.array_records
    model = layout.gather(from_record(arrays["arrays"])) if "arrays" in arrays else None
    return model, from_record(arrays["vectors"])
