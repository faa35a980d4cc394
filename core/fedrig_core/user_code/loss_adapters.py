"""Wraps a user's loss and metrics so that shapes match, having tried them on a few samples.

A model often gives a column where the targets are a row. PyTorch then compares every output with every
target, and the loss is wrong without any error. So each function is called in a form that does not do that.
"""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fedrig_core.draws import seeded
from fedrig_core.learning.loss_total import in_full_precision
from fedrig_core.learning.objective import Objective, top_class_is_right
from fedrig_core.user_code.task import Task

PROBE_SAMPLES = 7
_MOST_LOSS_VALUES = 50_000_000
Function = Callable[[Tensor, Tensor], Any]


def fit_objective(task: Task, outputs: Tensor, targets: Tensor, highest_label: int | None) -> Objective:
    """Builds the objective, trying it on the model's `outputs` for `targets`. Faults raise ValueError."""
    scores_classes = highest_label is not None and outputs.ndim == 2 and outputs.shape[1] > 1
    if scores_classes and highest_label is not None and outputs.shape[1] <= highest_label:
        raise ValueError(f"the model has {outputs.shape[1]} outputs, and the labels go up to {highest_label}")
    loss = task.loss
    if loss is None and scores_classes:
        loss = functional.cross_entropy
    elif loss is None and targets.is_floating_point() and outputs.numel() == targets.numel():
        loss = functional.mse_loss
    elif loss is None:
        raise ValueError(
            f"it is not clear how outputs of shape {tuple(outputs.shape[1:])} should meet "
            f"{targets.dtype} targets of shape {tuple(targets.shape[1:])}. Give the Task a loss. Without "
            "one, labels need an output for each class, and regression needs targets that are floats"
        )
    loss = _fitted("the loss", loss, outputs, targets)
    _check_is_mean(loss, outputs, targets)
    correct: Function | None = top_class_is_right if scores_classes else None
    if task.correct is not None:
        judge = _fitted("correct", task.correct, outputs, targets)
        right = judge(outputs, targets)
        if not isinstance(right, Tensor) or right.dtype != torch.bool or right.numel() != len(targets):
            raise ValueError("correct should return a tensor with True or False for each sample")
        correct = lambda outputs, targets: judge(outputs, targets).reshape(-1) & _is_finite(outputs)  # noqa: E731
    outputs = in_full_precision(outputs)  # as evaluation has them
    metrics = {
        name: _fitted(f"the metric {name!r}", each, outputs, targets) for name, each in task.metrics.items()
    }
    for name, metric in metrics.items():
        if torch.as_tensor(_quietly(metric, outputs, targets)).numel() != 1:
            raise ValueError(f"the metric {name!r} should return one number for all the samples")
    is_known_mean = task.loss is None or (loss is functional.cross_entropy and scores_classes)
    most_samples = None if is_known_mean else max(1, _MOST_LOSS_VALUES // max(1, outputs[0].numel()))
    return Objective(loss, correct, metrics=metrics, most_loss_samples=most_samples, probe=(outputs, targets))


def compares_pairs(loss: Function, outputs: Tensor, targets: Tensor) -> bool:
    """Returns whether the loss's memory grows with the square of the number of samples."""

    def largest_tensor(times: int) -> int:
        rows, sizes = torch.arange(len(targets)).repeat(times), [0]
        with torch.no_grad(), seeded(0), _OnEachResult(lambda result: sizes.append(result.numel())):
            loss(outputs[rows % len(outputs)], targets[rows])
        return max(sizes)

    try:
        return 3 * largest_tensor(1) < largest_tensor(2)
    except Exception:  # these outputs do not fit these targets, as sequences of other lengths would not
        return False


def _is_finite(outputs: Tensor) -> Tensor:
    return outputs.reshape(len(outputs), -1).isfinite().all(1)


def _can_reshape(outputs: Tensor, targets: Tensor) -> bool:
    """Returns whether reshaping the outputs like the targets keeps each one with its own target."""
    ours, theirs = ([size for size in each.shape[1:] if size > 1] for each in (outputs, targets))
    return outputs.numel() == targets.numel() and (ours == theirs or min(len(ours), len(theirs)) < 2)


def _fitted(what: str, function: Function, outputs: Tensor, targets: Tensor) -> Function:
    forms: list[Function] = [function]
    if _can_reshape(outputs, targets):
        forms = [
            lambda outputs, targets: function(outputs.reshape(targets.shape), targets),
            lambda outputs, targets: function(outputs.reshape(targets.shape), targets.to(outputs.dtype)),
            function,
            lambda outputs, targets: function(outputs, targets.to(outputs.dtype)),
        ]
    faults, has_one_value_each = [], outputs.numel() == targets.numel() == len(targets)

    def refuse_outer_product(result: Tensor) -> None:
        if has_one_value_each and result.shape == (len(targets), len(targets)):
            raise ValueError("it sets every output against every target")

    for form in forms:
        try:
            with _OnEachResult(refuse_outer_product):
                _quietly(form, outputs, targets)
        except Exception as error:
            faults.append(error)
        else:
            return form
    raise ValueError(
        f"{what} fails on outputs of shape {tuple(outputs.shape)} "
        f"and targets of shape {tuple(targets.shape)}: {faults[0]}"
    )


def _quietly(function: Function, outputs: Tensor, targets: Tensor) -> Any:
    """Calls `function` with warnings off, except that PyTorch's warning about shapes is an error."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.filterwarnings("error", "Using a target size")
        return function(outputs, targets)


def _check_is_mean(loss: Function, outputs: Tensor, targets: Tensor) -> None:
    value = loss(outputs, targets)
    if not isinstance(value, Tensor) or value.ndim:
        raise ValueError("the loss should return the batch's mean, as a tensor of one number")
    try:
        doubled = loss(torch.cat([outputs, outputs]), torch.cat([targets, targets]))
    except (RuntimeError, ValueError, IndexError):
        return  # it reads what the forward pass left in the model, for just these samples
    if value != 0 and torch.isclose(doubled, 2 * value, rtol=1e-3, atol=0):
        raise ValueError(
            'the loss should be a mean over the batch. For a sum, set training.loss_reduction = "sum"'
        )


class _OnEachResult(TorchFunctionMode):
    """Shows `hear` every tensor that a PyTorch function returns inside the block."""

    def __init__(self, hear: Callable[[Tensor], None]) -> None:
        super().__init__()
        self._hear = hear

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            self._hear(result)
        return result
