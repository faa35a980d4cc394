"""Makes a learning task of a CSV table, in which a small model predicts one column from the others."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import l1_loss, mse_loss

from fedrig_core.csvfiles.table import quoted
from fedrig_core.data.prepared import Prepared, data_root, open_prepared
from fedrig_core.errors import InputError
from fedrig_core.experiment.table import TableSettings
from fedrig_core.learning.traits import PlainModule
from fedrig_core.tasks.base import LearningTask
from fedrig_core.user_code.data_manifest import DataManifest, digests, store_data
from fedrig_core.user_code.fitting import fit_task
from fedrig_core.user_code.samples import gather
from fedrig_core.user_code.task import Task

HIDDEN = 64


class TableModel(PlainModule):
    """Standardises the inputs of `layers`, and scales their outputs back. The scales are never sent."""

    def __init__(
        self, layers: nn.Module, inputs: tuple[Tensor, Tensor], target: tuple[Tensor, Tensor]
    ) -> None:
        super().__init__()
        self.layers = layers
        self.input_mean, self.input_sd, self.target_mean, self.target_sd = (
            nn.Parameter(each.clone(), requires_grad=False) for each in (*inputs, *target)
        )

    def forward(self, rows: Tensor) -> Tensor:
        outputs: Tensor = self.layers((rows - self.input_mean) / self.input_sd)
        return outputs * self.target_sd + self.target_mean


def table_task(path: Path, settings: TableSettings) -> tuple[LearningTask, DataManifest]:
    manifest = DataManifest.beside(path.parent, _identity(path, settings)) or _prepare(path, settings)
    data = open_prepared(data_root() / manifest.folder_name)
    target = (torch.zeros(()), torch.ones(())) if manifest.label_names else _mean_and_sd(data.train.y)
    task = scaled_task(path, manifest, _mean_and_sd(data.train.x), target)
    if manifest.label_names:  # not among the manifest's notes, whose digest is part of a study's run ids
        summary, *others = task.notes
        task = replace(task, notes=(f"{summary} {_commonest_class(data, manifest.label_names)}", *others))
    return task, manifest


def scaled_task(
    path: Path, manifest: DataManifest, inputs: tuple[Tensor, Tensor], target: tuple[Tensor, Tensor]
) -> LearningTask:
    """Builds a table's task from given means and standard deviations, so a board can use the server's."""
    train = open_prepared(data_root() / manifest.folder_name).train
    features, classes = train.x.shape[1], len(manifest.label_names)

    def mlp() -> nn.Module:
        layers = nn.Linear(features, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, classes or 1)
        return TableModel(nn.Sequential(*layers), inputs, target)

    models = {"mlp": mlp, "linear": lambda: TableModel(nn.Linear(features, classes or 1), inputs, target)}
    task = Task(model=mlp, data=lambda: (train.x, train.y))
    if not classes:
        variance = float(target[1]) ** 2  # so that one learning rate suits targets in any unit
        task = replace(
            task,
            loss=lambda outputs, targets: mse_loss(outputs, targets) / variance,
            metrics={"rmse": lambda outputs, targets: mse_loss(outputs, targets).sqrt(), "mae": l1_loss},
        )
    fitted = fit_task(path, task, models, manifest.folder_name)
    return replace(fitted, label_names=tuple(manifest.label_names), notes=(*manifest.notes, *fitted.notes))


def _commonest_class(data: Prepared, label_names: list[str]) -> str:
    counts = np.bincount(np.concatenate([data.train.y, data.test.y]))
    name, share = quoted(label_names[counts.argmax()]), counts.max() / counts.sum()
    return f"The commonest class, {name}, has {share:.1%} of the rows."


def _identity(path: Path, settings: TableSettings) -> str:
    return f"{path.name} {settings.model_dump_json(exclude_defaults=True)}"


def _prepare(path: Path, settings: TableSettings) -> DataManifest:
    from fedrig_core.data.table import read_table, rows_by_device  # which workers can do without

    table = read_table(path, settings)
    rows = rows_by_device(table.device_names, table.owners)

    def samples(is_wanted: NDArray[np.bool_]) -> dict[str, tuple[NDArray[Any], NDArray[Any]]]:
        chosen = {name: own[is_wanted[own]] for name, own in rows.items()}
        return {name: (table.x[own], table.y[own]) for name, own in chosen.items()}

    train = samples(np.ones(len(table.y), bool) if table.is_test is None else ~table.is_test)
    if idle := [name for name, (_, y) in train.items() if not len(y)]:
        left = " among those that table.missing keeps" if settings.missing in ("drop", "fill") else ""
        raise InputError(
            f"{path}: the device {idle[0]!r} has test rows only{left}. Give it a training row, or remove it."
        )
    try:
        data = gather(train, None if table.is_test is None else samples(table.is_test), settings.test_share)
    except ValueError as error:
        raise InputError(f"{path}: {error}.") from error
    reading = table.label_names, table.feature_names, table.notes, table.fill_values
    manifest = DataManifest(
        store_data(data, {}), _identity(path, settings), digests(path.parent, [path]), *reading
    )
    manifest.check_against_note(path.parent)
    return manifest


def _mean_and_sd(values: NDArray[Any]) -> tuple[Tensor, Tensor]:
    mean, sd = values.mean(axis=0, dtype=np.float64), values.std(axis=0, dtype=np.float64)
    is_constant = values.min(axis=0) == values.max(axis=0)
    return torch.tensor(mean).float(), torch.tensor(np.where(is_constant, 1.0, sd)).float()
