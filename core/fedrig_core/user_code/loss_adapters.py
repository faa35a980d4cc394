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
from fedrig_core.user_code.model_outputs import OutputForm
from fedrig_core.user_code.sample_arrays import TARGET_NAMES
from fedrig_core.user_code.task import Task

PROBE_SAMPLES = 7
_NOT_A_MEAN = 'the loss should be a mean over the batch. For a sum, set training.loss_reduction = "sum"'
_MOST_LOSS_VALUES = 50_000_000
Function = Callable[[Tensor, Tensor], Any]


def fit_objective(
    task: Task,
    outputs: Tensor,
    targets: Tensor,
    highest_label: int | None,
    form: OutputForm | None = None,
    own_loss: Function | None = None,
) -> Objective:
    """Builds the objective, trying it on the model's `outputs` for `targets`. Faults raise ValueError.

    `form` says what the rows of `outputs` hold, and `own_loss` takes the model's own loss from them.
    """
    form = form or OutputForm(outputs, len(outputs))
    scores = None if form.scores is None else form.part(outputs, form.scores)
    classes = scores.shape[1] if scores is not None and scores.ndim == 2 and highest_label is not None else 0
    if highest_label is not None and 1 < classes <= highest_label:
        raise ValueError(f"the model has {classes} outputs, and the labels go up to {highest_label}")
    if task.loss is not None:
        loss = _fitted_to_form("the loss", task.loss, form, outputs, targets)
    elif own_loss is not None:
        loss = own_loss
    else:
        usual = _usual_loss(form, scores, targets, classes > 1)
        loss = _on_scores(_fitted("the loss", usual, outputs if scores is None else scores, targets), form)
    _check_is_mean(loss, outputs, targets)
    correct = _on_scores(top_class_is_right, form) if classes > 1 else None
    if task.correct is not None:
        judge = _fitted_to_form("correct", task.correct, form, outputs, targets)
        right = judge(outputs, targets)
        if not isinstance(right, Tensor) or right.dtype != torch.bool or right.numel() != len(targets):
            raise ValueError("correct should return a tensor with True or False for each sample")
        correct = lambda outputs, targets: judge(outputs, targets).reshape(-1) & _is_finite(outputs)  # noqa: E731
    outputs = in_full_precision(outputs)  # as evaluation has them
    metrics = {
        name: _fitted_to_form(f"the metric {name!r}", each, form, outputs, targets)
        for name, each in task.metrics.items()
    }
    for name, metric in metrics.items():
        if torch.as_tensor(_quietly(metric, outputs, targets)).numel() != 1:
            raise ValueError(f"the metric {name!r} should return one number for all the samples")
    is_known_mean = task.loss is None or (loss is functional.cross_entropy and classes > 1)
    most_samples = None if is_known_mean else max(1, _MOST_LOSS_VALUES // max(1, outputs[0].numel()))
    return Objective(
        loss,
        correct,
        metrics=metrics,
        has_sample_losses=not form.batch_numbers,
        most_loss_samples=most_samples,
        probe=(outputs, targets),
    )


def _usual_loss(form: OutputForm, scores: Tensor | None, targets: Tensor, scores_classes: bool) -> Function:
    if not targets.numel():
        raise ValueError(
            f"the samples have no targets, and the model gives no loss. Call their column one of "
            f"{', '.join(TARGET_NAMES)}"
        )
    if scores_classes:
        return functional.cross_entropy
    if scores is not None and targets.is_floating_point() and scores.numel() == targets.numel():
        return functional.mse_loss
    outputs = form if scores is None else f"outputs of shape {tuple(scores.shape[1:])}"
    raise ValueError(
        f"it is not clear how {outputs} should meet "
        f"{targets.dtype} targets of shape {tuple(targets.shape[1:])}. Give the Task a loss. Without "
        "one, labels need an output for each class, and regression needs targets that are floats. A model "
        "that computes its own loss needs samples that are dicts, with 'labels' in them"
    )


def _on_scores(function: Function, form: OutputForm) -> Function:
    if not form.is_packed or (place := form.scores) is None:
        return function
    return lambda rows, targets: function(form.part(rows, place).contiguous(), targets)


def _fitted_to_form(
    what: str, function: Function, form: OutputForm, rows: Tensor, targets: Tensor
) -> Function:
    """Gives a user's function the outputs in the model's own form, or else only the scores among them."""
    if form.is_one_tensor:
        return _fitted(what, function, rows, targets)

    def on_whole(rows: Tensor, targets: Tensor) -> Any:
        return function(form.unpack(rows), targets)

    try:
        if _try_form(on_whole, rows, targets) is None:
            raise ValueError("it returns None")
    except Exception as error:
        fault = f"{what} fails on {form}, and targets of shape {tuple(targets.shape[1:])}: {error}"
        if form.scores is None:
            raise ValueError(fault) from error
        try:
            return _on_scores(
                _fitted(what, function, form.part(rows, form.scores).contiguous(), targets), form
            )
        except ValueError as second:
            raise ValueError(f"{fault}. Given the scores alone, {second}") from error
    return on_whole


def compares_pairs(loss: Function, outputs: Tensor, targets: Tensor) -> bool:
    """Returns whether the loss's memory grows with the square of the number of samples."""

    def largest_tensor(times: int) -> int:
        rows, sizes = torch.arange(len(targets)).repeat(times), [0]
        with torch.no_grad(), seeded(0), OnEachResult(lambda result: sizes.append(result.numel())):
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
    faults = []
    for form in forms:
        try:
            _try_form(form, outputs, targets)
        except Exception as error:
            faults.append(error)
        else:
            return form
    raise ValueError(
        f"{what} fails on outputs of shape {tuple(outputs.shape)} "
        f"and targets of shape {tuple(targets.shape)}: {faults[0]}"
    )


def _try_form(function: Function, outputs: Tensor, targets: Tensor) -> Any:
    has_one_value_each = outputs.numel() == targets.numel() == len(targets)

    def refuse_outer_product(result: Tensor) -> None:
        if has_one_value_each and result.shape == (len(targets), len(targets)):
            raise ValueError("it compares every output with every target, because their shapes differ")

    with OnEachResult(refuse_outer_product):
        return _quietly(function, outputs, targets)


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
    check_is_no_sum(value, doubled)


def check_is_no_sum(once: Tensor, twice: Tensor) -> None:
    """Refuses a loss that doubles when its batch is given twice."""
    if once != 0 and torch.isclose(twice, 2 * once, rtol=1e-3, atol=0):
        raise ValueError(_NOT_A_MEAN)


class OnEachResult(TorchFunctionMode):
    """Shows `hear` every tensor that a PyTorch function returns inside the block."""

    def __init__(self, hear: Callable[[Tensor], None]) -> None:
        super().__init__()
        self._hear = hear

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor):
            self._hear(result)
        return result
