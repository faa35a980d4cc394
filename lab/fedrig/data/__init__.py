"""Fetches and converts each task's data, once, into the folder from which workers read it."""

import shutil
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from fedrig.data import celeba, cifar10, femnist, reddit, shakespeare, tug, wisdm
from fedrig.data.digits import prepare_digits
from fedrig.data.download import tell
from fedrig.data.mnist import prepare_mnist
from fedrig.data.sources import files_in
from fedrig.data.synthetic import prepare_synthetic
from fedrig_core.data.prepared import cannot_write, data_root, is_prepared, open_prepared, preparing
from fedrig_core.errors import InputError, suggest
from fedrig_core.tasks import TASKS
from fedrig_core.tasks.benchmark import Benchmark
from fedrig_core.userfiles import read_text

_ORIGIN_FILE, _MAX_ORIGIN_BYTES = "origin.txt", 100_000
# Given a draft folder to fill, the source and its files, each returns the owners' names.
_CONVERTERS: dict[str, Callable[[Path, Path, Sequence[Path]], list[str]]] = {
    "femnist": femnist.convert_femnist,
    "celeba": celeba.convert_celeba,
    "shakespeare": shakespeare.convert_shakespeare,
    "reddit": reddit.convert_reddit,
    "cifar10": cifar10.convert_cifar10,
    "har": wisdm.convert_wisdm,
    "har_tug_watch": partial(tug.convert_tug, tug.WATCH),
    "har_tug_phone": partial(tug.convert_tug, tug.PHONE),
}
_FETCHERS: dict[str, Callable[[Path], list[Path]]] = {
    "femnist": femnist.fetch_femnist,
    "celeba": celeba.fetch_celeba,
    "shakespeare": shakespeare.fetch_shakespeare,
    "cifar10": cifar10.fetch_cifar10,
    "har": wisdm.fetch_wisdm,
    "har_tug_watch": tug.fetch_tug,
    "har_tug_phone": tug.fetch_tug,
}
_OTHER_WAYS = (
    "Under Compose, write `docker compose run --rm --no-deps server` for `fedrig`, and put FOLDER in the "
    "checkout. Times and outcomes alone need no data: add `--on sim --set fleet.timing_only=true`."
)


def prepare(task: str, devices: int = 1) -> Path:
    """Returns the task's prepared folder, which is made if it is missing."""
    if task == "celeba" and not is_prepared(data_root() / TASKS[task].folder_name(devices)):
        raise InputError(
            f"{celeba.TERMS} To start it, run `fedrig data prepare celeba`. Or {celeba.BY_HAND} {_OTHER_WAYS}"
        )
    return prepare_on_request(task, devices)


def prepare_on_request(task: str, devices: int = 1, source: Path | None = None) -> Path:
    """Works like `prepare`, but allows a download of any size, or makes the data anew from `source`."""
    if task not in TASKS:
        raise InputError(f"There is no built-in workload '{task}'. {suggest(task, TASKS)}")
    if source is not None and task not in ("mnist", *_CONVERTERS):
        raise InputError(f"--from is not needed for {task}, which has no download. Leave it out.")
    folder = data_root() / TASKS[task].folder_name(devices)
    if not is_prepared(folder):
        _make(task, folder, devices, source)
    elif source is not None and task in _CONVERTERS:  # MNIST is checksummed, so there is only one
        _replace(task, folder, source)
    open_prepared(folder)  # so that damaged data is never called ready
    return folder


def describe(task: str, folder: Path) -> list[str]:
    """Returns lines that compare the prepared data with the published, since it may be only a part."""
    if task not in _CONVERTERS:
        return []
    origin = read_text(folder / _ORIGIN_FILE, _MAX_ORIGIN_BYTES)
    made_from = f"It was made from {origin}. To change that, give --from, or delete {folder}."
    if not isinstance(benchmark := TASKS[task], Benchmark):
        return [*benchmark.describe_data(folder), made_from]
    data, census = open_prepared(folder), benchmark.census
    owners, train, test = len(data.owner_names), len(data.train.y), len(data.test.y)
    lines = [
        f"It has {owners:,} {census.owner_noun} and {train + test:,} samples, {test:,} of them for testing. "
        f"The paper has {census.owners:,} and {census.samples:,}.",
        made_from,
    ]
    if owners < census.owners:
        lines.append(f"The preset has more devices than that, so run it with --set data.devices={owners}.")
    return lines


def _make(task: str, folder: Path, devices: int, source: Path | None) -> None:
    if task == "digits":
        prepare_digits(folder)
    elif task == "mnist":
        prepare_mnist(folder, source)
    elif task == "synthetic":
        prepare_synthetic(folder, devices)
    elif source is None and task == "reddit":
        raise InputError(f"{reddit.BY_HAND} {_OTHER_WAYS}")
    else:
        downloads, names = folder.parent / "downloads" / task, list[str]()
        with preparing(folder, names) as draft:
            files = files_in(source) if source else _FETCHERS[task](downloads)
            origin = (source or downloads).absolute()
            tell(f"Preparing {task} from {origin}")
            names += _CONVERTERS[task](draft, origin, files)
            (draft / _ORIGIN_FILE).write_text(str(origin), encoding="utf-8", errors="replace")


def _replace(task: str, folder: Path, source: Path) -> None:
    """Prepares the data anew from `source`. The old data stays until the new is complete."""
    if source.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"--from {source}: that lies in {folder}, which would be replaced. Move it out.")
    new, old = (folder.with_name(f".{folder.name}-{uuid.uuid4().hex[:8]}") for _ in range(2))
    try:
        _make(task, new, 1, source)
        folder.rename(old)
        new.rename(folder)
    except OSError as error:
        raise cannot_write(folder, error) from error
    finally:
        if old.exists() and not folder.exists():
            old.rename(folder)
        for spare in (new, old):
            shutil.rmtree(spare, ignore_errors=True)
    tell(f"Replaced the {task} that was prepared before.")
