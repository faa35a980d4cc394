"""Tries a user's model on their data before a run starts, and makes a `LearningTask` of the two."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedrig_core.data.federated import has_labels
from fedrig_core.data.prepared import data_root, open_prepared
from fedrig_core.draws import seeded
from fedrig_core.learning.cores import one_thread
from fedrig_core.learning.objective import Objective
from fedrig_core.learning.traits import with_traits
from fedrig_core.tasks import TASKS
from fedrig_core.tasks.base import LearningTask
from fedrig_core.user_code.loss_adapters import PROBE_SAMPLES, compares_pairs, fit_objective
from fedrig_core.user_code.task import Task
from fedrig_core.user_code.trial import Findings, Trial

_MOST_LABELS = 100_000
_MOST_PAIRED_SAMPLES, _PAIRS_PROBE_SAMPLES = 5_000, 500
Build = Callable[[], nn.Module]


def fit_task(path: Path, task: Task, models: Mapping[str, Build], folder_name: str) -> LearningTask:
    """Builds the task, with the objective that suits the first of `models`. Faults raise ValueError."""
    data = open_prepared(data_root() / folder_name)
    rows = np.linspace(0, len(data.train.x) - 1, PROBE_SAMPLES).astype(np.int64)
    inputs, targets = torch.from_numpy(data.train.x[rows]), torch.from_numpy(data.train.y[rows])
    all_targets = data.train.y, data.test.y
    highest = max(int(each.max(initial=0)) for each in all_targets) if has_labels(data.train.y) else None
    if highest is not None and highest >= _MOST_LABELS:
        raise ValueError(f"a label is {highest:,}. Number classes from 0, and give other targets as floats")
    fitted_models = {
        name: _fit_model(task, build, inputs, targets, highest) for name, build in models.items()
    }
    _, objective, findings = next(iter(fitted_models.values()))
    objective = _limited_for_pairs(objective, data.test.y if len(data.test.y) else data.train.y)
    notes = [*findings.notes, *_loss_notes(objective, len(data.test.x))]
    fitted = LearningTask(
        # A file called celeba.py must not get the step times that were measured for that benchmark.
        name=f"own_{path.stem}" if path.stem in TASKS else path.stem,
        models={name: build for name, (build, _, _) in fitted_models.items()},
        sample_shape=tuple(inputs.shape[1:]),
        sample_dtype=inputs.dtype,
        to_inputs=lambda stored: stored,
        folder_name=lambda devices: folder_name,
        train_counts=lambda experiment: fitted.load_data(experiment, data_root()).train.counts,
        has_owners=data.train.offsets is not None,
        objective=objective,
        notes=tuple(notes),
        warnings=findings.warnings,
    )
    return fitted


@one_thread()
def _fit_model(
    task: Task, build: Build, inputs: Tensor, targets: Tensor, highest_label: int | None
) -> tuple[Build, Objective, Findings]:
    """Returns a function that builds the model with its traits attached."""

    def build_alike() -> nn.Module:
        with seeded(0):
            return _materialised(build, inputs)

    trial = Trial(module := build_alike(), inputs, targets)
    with trial.attempt():
        outputs = _outputs(module, inputs.clone())
        objective = fit_objective(task, outputs.detach().clone(), targets, highest_label)
        if not objective.loss(outputs, targets).requires_grad:
            raise ValueError("the loss does not depend on any trainable parameter")
        output_shape = tuple(outputs.shape[1:])
        del outputs  # and with them the activations
    findings = trial.findings(objective.loss, output_shape, build_alike)
    if findings.loss_reads_last_pass:
        objective = replace(objective, most_loss_samples=1)
    return lambda: with_traits(_materialised(build, inputs), findings.traits), objective, findings


def _limited_for_pairs(objective: Objective, all_targets: NDArray[Any]) -> Objective:
    """Limits how many samples a pairwise loss sees. It tries many, as it may pair only a rare class."""
    if objective.probe is None or (objective.most_loss_samples or 0) <= _MOST_PAIRED_SAMPLES:
        return objective
    rows = np.linspace(0, len(all_targets) - 1, _PAIRS_PROBE_SAMPLES).astype(np.int64)
    if compares_pairs(objective.loss, objective.probe[0], torch.from_numpy(all_targets[rows])):
        return replace(objective, most_loss_samples=_MOST_PAIRED_SAMPLES)
    return objective


def _loss_notes(objective: Objective, test_samples: int) -> Iterator[str]:
    if not test_samples:
        yield "There is no test data, so no scores."
    elif (most := objective.most_loss_samples) and test_samples > most:
        parts = f"parts of about {most:,} samples, to fit in memory" if most > 1 else "its batches"
        yield f"The test loss is the mean over {parts}. Unless it is a plain mean, the whole's would differ."


def _materialised(build: Build, inputs: Tensor) -> nn.Module:
    module = build()
    if any(map(nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
        module.eval()
        with torch.no_grad():
            module(inputs.clone())
    module.train()  # not returned, since an override often forgets to return the module
    return module


def _outputs(module: nn.Module, inputs: Tensor) -> Tensor:
    kinds = {(value.dtype, value.device.type) for value in module.parameters() if value.requires_grad}
    if kinds != {(torch.float32, "cpu")}:
        raise ValueError("the model should have trainable parameters, all float32 and on the CPU")
    try:
        outputs = module(inputs)
    except (RuntimeError, IndexError, TypeError) as error:
        raise ValueError(
            f"the model fails on {inputs.dtype} inputs of shape {tuple(inputs.shape)}: {error}"
        ).with_traceback(error.__traceback__) from error
    if not isinstance(outputs, Tensor) or outputs.shape[:1] != inputs.shape[:1]:
        raise ValueError("the model should return one tensor, with a row for each sample")
    return outputs
