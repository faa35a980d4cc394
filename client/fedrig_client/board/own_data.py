"""Reads the data that never leaves a board, and converts it to the form of the server's samples."""

from collections.abc import Mapping
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedrig_core.boards.manifest import Manifest
from fedrig_core.data.prepared import Prepared, Samples
from fedrig_core.errors import InputError
from fedrig_core.user_code.samples import gather
from fedrig_core.user_code.source import Source
from fedrig_core.user_code.task import Task


def read_own_data(kit: Manifest, path: Path, code: tuple[Source, Task] | None) -> Prepared:
    """Reads the board's samples. `path` is a table, or the folder in which the task's `data()` runs."""
    if code is None:
        from fedrig_client.board.own_table import read_own_table  # which other boards can do without

        data = read_own_table(kit, path)
    else:
        data = _call_task(kit.name, path, *code)
    return replace(data, train=_conformed(data.train, kit, path), test=_conformed(data.test, kit, path))


def _call_task(name: str, folder: Path, source: Source, task: Task) -> Prepared:
    if not folder.is_dir():
        raise InputError(
            f"{folder} is no folder. A Python task's data() runs in it, to read the board's files."
        )
    with source.running(keep_what_it_reads=False), source.draws.drawing(), chdir(folder):
        train = _own_part(task.data(), name, "data()")
        test = _own_part(task.test_data(), name, "test_data()") if task.test_data else None
        return gather(train, test, task.test_share)


def _own_part(given: Any, name: str, what: str) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        return {name: given}
    by_name = {str(key): samples for key, samples in given.items()}
    if name not in by_name and len(by_name) > 1:
        raise ValueError(f"{what} gives {len(by_name)} devices on this board, and none is called {name!r}")
    return {name: by_name[name if name in by_name else next(iter(by_name))]} if by_name else {}


def _conformed(samples: Samples, kit: Manifest, path: Path) -> Samples:
    arrays = []
    for what, values, form in zip(("inputs", "targets"), (samples.x, samples.y), kit.forms, strict=True):
        if values.shape[1:] != form.shape or not np.can_cast(values.dtype, form.dtype, "same_kind"):
            raise InputError(
                f"{path} gives {values.dtype} {what} of shape {values.shape[1:]}, and the server's data has "
                f"{form.dtype} ones of shape {form.shape}. Make them alike."
            )
        arrays.append(values.astype(form.dtype, copy=False))
    return Samples(arrays[0], arrays[1])
