"""Finds out how a user's model is called and what it returns, and fits the objective to that.

Hooks then let the model take one tensor and return one, as the rest of fedrig expects. A model that already
does gets none. Faults raise ValueError.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedrig_core.learning.model_state import SavedModelState
from fedrig_core.learning.objective import Objective
from fedrig_core.user_code.cross_entropy_mean import as_fraction
from fedrig_core.user_code.loss_adapters import OnEachResult, check_is_no_sum, fit_objective
from fedrig_core.user_code.model_inputs import Call, calls_to_try
from fedrig_core.user_code.model_outputs import OutputForm, Place
from fedrig_core.user_code.own_loss import own_loss_objective, own_loss_place
from fedrig_core.user_code.sample_arrays import TOKENS_AS_LABELS
from fedrig_core.user_code.task import Task
from fedrig_core.user_code.trial import undone

# In the largest tensor of a test batch. A device's samples should stay together, so they may take more.
_TEST_BATCH_VALUES, _DEVICE_BATCH_VALUES = 5_000_000, 50_000_000
# A language model gives at least that many outputs for a sample, and for each of its inputs.
_WIDE_OUTPUT_VALUES, _WIDE_OUTPUT_FACTOR = 100_000, 100


@dataclass(frozen=True)
class Probe:
    """Holds the few samples that a model is tried on."""

    inputs: Tensor
    targets: Tensor
    stored_dtype: np.dtype[Any]  # of the inputs, which names their fields
    highest_label: int | None  # in all the data


@dataclass(frozen=True)
class Interface:
    """Holds how a model is called, the form of its outputs, and the objective that suits them."""

    call: Call | None  # None if it takes one tensor
    form: OutputForm
    loss_place: Place | None  # None unless it computes the loss
    objective: Objective
    output_shape: tuple[int, ...]
    notes: tuple[str, ...]

    def adapt(self, module: nn.Module, inputs: Tensor) -> nn.Module:
        """Attaches the hooks to a newly built `module`, and makes it ready to train."""
        if self.call:
            self.call.attach(module)
        self.form.attach(module, self.loss_place)
        _materialise(module, inputs)
        return module


def find_interface(task: Task, module: nn.Module, probe: Probe) -> Interface:
    """Tries `module` on the probe, and leaves it without hooks."""
    if not probe.stored_dtype.names:
        return _try(task, module, probe, None)
    faults = []
    for call in calls_to_try(module, probe.stored_dtype, wants_own_loss=task.loss is None):
        try:
            with call.attach(module):
                return _try(task, module, probe, call)
        except Exception as error:  # a model may fail in any way on arguments that it does not expect
            faults.append(error)
    raise next((each for each in faults if not isinstance(each, _ForwardError)), faults[0])


class _ForwardError(ValueError):
    pass


def _try(task: Task, module: nn.Module, probe: Probe, call: Call | None) -> Interface:
    _materialise(module, probe.inputs)
    _check_trainable(module)
    targets, samples = probe.targets, len(probe.targets)
    with undone(module, SavedModelState(module)):
        outputs = _outputs(module, probe)
        form = OutputForm(outputs, samples)
        place = None if task.loss else own_loss_place(form, call, targets)
        rows = form.pack(outputs, samples, place)
        del outputs
        values, shift = rows.detach().clone(), None
        if place is None:
            objective = fit_objective(task, values, targets, probe.highest_label, form)
        else:
            objective, shift = own_loss_objective(task, form, place, values, targets, probe.highest_label)
        if not objective.loss(rows, targets).requires_grad:
            raise ValueError("the loss does not depend on any trainable parameter")
        del rows  # and with them the activations
        if call and TOKENS_AS_LABELS in call.given and place is not None and shift != 1:
            raise ValueError(
                "the samples have no 'labels', and the model's loss is not that of predicting each next "
                "token, for which fedrig would supply them. Add a column 'labels'"
            )
        if place is not None:
            _check_own_loss_is_mean(module, probe, form, place)
        widest = values[0].numel()
        if call or not form.is_one_tensor:
            widest = max(1, widest, _widest_activation(module, probe))
            objective = _tested_in_little_memory(objective, widest)
            objective = replace(objective, most_device_samples=max(1, _DEVICE_BATCH_VALUES // widest))
        # Other models of one tensor keep the test batches, and so the scores, that stored runs have.
        elif widest >= max(_WIDE_OUTPUT_VALUES, _WIDE_OUTPUT_FACTOR * probe.inputs[0].numel()):
            objective = _tested_in_little_memory(objective, widest)
    notes = _notes(call, place is not None, objective, targets)
    return Interface(call, form, place, objective, tuple(values.shape[1:]), tuple(notes))


def _check_trainable(module: nn.Module) -> None:
    wanted = "the model should have trainable parameters, all float32 and on the CPU"
    trainable = {name: value for name, value in module.named_parameters() if value.requires_grad}
    if not trainable:
        raise ValueError(wanted)
    for name, value in trainable.items():
        if value.dtype != torch.float32 or not value.is_cpu:
            raise ValueError(f"{wanted}. {name!r} is {value.dtype} on the device {value.device.type!r}")


def _tested_in_little_memory(objective: Objective, sample_values: int) -> Objective:
    objective = replace(objective, most_test_samples=max(1, _TEST_BATCH_VALUES // sample_values))
    if objective.most_loss_samples is None or objective.probe is None:
        return objective
    return replace(objective, loss_fraction=as_fraction(objective.loss, *objective.probe))


def _materialise(module: nn.Module, inputs: Tensor) -> None:
    if any(map(nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
        module.eval()
        with torch.no_grad():
            module(inputs.clone())
    module.train()


def _outputs(module: nn.Module, probe: Probe) -> Any:
    inputs, dtype = probe.inputs, probe.stored_dtype
    try:
        return module(inputs.clone())
    except Exception as error:
        if dtype.names:
            fields = (f"{name} ({dtype[name].base}, {dtype[name].shape})" for name in dtype.names)
            fault: ValueError = _ForwardError(f"the model fails on the inputs {', '.join(fields)}: {error}")
        elif isinstance(error, RuntimeError | IndexError | TypeError):
            form = f"{inputs.dtype} inputs of shape {tuple(inputs.shape)}"
            fault = ValueError(f"the model fails on {form}: {error}")
        else:
            raise
        raise fault.with_traceback(error.__traceback__) from error


@torch.no_grad()
def _check_own_loss_is_mean(module: nn.Module, probe: Probe, form: OutputForm, place: Place) -> None:
    def loss_of(inputs: Tensor) -> Tensor:
        return form.part(form.pack(module(inputs), len(inputs)), place)

    module.eval()
    once, twice = (loss_of(torch.cat([probe.inputs[:2]] * times)) for times in (1, 2))
    check_is_no_sum(once, twice)


@torch.no_grad()
def _widest_activation(module: nn.Module, probe: Probe) -> int:
    """Returns the most values that one sample takes in any tensor. A few tokens can take millions."""
    sizes, samples = [0], len(probe.inputs)
    with OnEachResult(lambda result: sizes.append(result.numel() * (result.shape[:1] == (samples,)))):
        module(probe.inputs.clone())
    return max(sizes) // samples


def _notes(call: Call | None, has_own_loss: bool, objective: Objective, targets: Tensor) -> Iterator[str]:
    if call and call.left_out:
        yield f"The model does not get {', '.join(call.left_out)}, which its forward() does not name."
    if objective.predictions is not None:
        yield "The loss is the model's own. It and the accuracy are means over the tokens that have labels."
    elif has_own_loss and targets.ndim > 1 and targets.numel():
        yield "The loss is the model's own. The test loss is its mean over batches, weighted by samples."
