"""Stores a study as `study.json`, `results/ID.json`, and `runs/ID/` for kept or unfinished runs."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

import filelock
from pydantic import TypeAdapter

from fedrig.studies.records import FORMAT, Plan, Result
from fedrig_core.durable import replace_file
from fedrig_core.errors import FedrigError, InputError, newer_format

PLAN_NAME = "study.json"
_LOCK_NAME = ".lock"  # hidden files, such as a Mac's .DS_Store, leave a folder empty
_RESULT_NAME = "[0-9a-f]" * 16 + ".json"
PLAN, RESULT = TypeAdapter(Plan), TypeAdapter(Result)
Record = TypeVar("Record")


class StudyFolder:
    """Reads and writes a study's plan and results, and locks the folder while a sweep runs."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.runs = path / "runs"
        self._results = path / "results"

    @property
    def holds_a_study(self) -> bool:
        return os.path.isfile(self.path / PLAN_NAME)  # noqa: PTH113 (Path.is_file raises on some names)

    @contextmanager
    def claimed(self, plan: Plan) -> Iterator[None]:
        """Locks the folder and saves the plan. Earlier results stay, since their ids say what they ran."""
        lock = filelock.FileLock(self.path / _LOCK_NAME, blocking=False)
        try:
            if self.holds_a_study:
                self.plan()  # a later release's is not to be overwritten
            elif self.path.exists() and self._holds_other_files():
                raise InputError(f"{self.path} holds something other than a study. Choose another --out.")
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
            self.save_plan(plan)
            self._results.mkdir(exist_ok=True)
        except filelock.Timeout as error:
            raise InputError(f"Another sweep is running in {self.path}. Choose another --out.") from error
        except OSError as error:
            raise InputError(f"Cannot use {self.path}: {error.strerror}. Choose another --out.") from error
        try:
            yield
        finally:
            lock.release()

    def save_plan(self, plan: Plan) -> None:
        replace_file(self.path / PLAN_NAME, PLAN.dump_json(plan, indent=1))

    def _holds_other_files(self) -> bool:
        """Returns whether something else is here. A study that lost its plan is known by its results."""
        has_results = any(self._results.glob(_RESULT_NAME))
        return not has_results and any(each.name[0] != "." for each in self.path.iterdir())

    def plan(self) -> Plan:
        if not self.holds_a_study:
            raise InputError(f"{self.path} is not a study's folder: it has no {PLAN_NAME}.")
        return _read(PLAN, self.path / PLAN_NAME, "Delete it, and run the sweep again.")

    def results(self, plan: Plan) -> dict[str, Result]:
        """Returns the results of the plan's runs that have ended, by run id."""
        run_ids = dict.fromkeys(trial.run_id for trial in plan.trials)
        return {run_id: result for run_id in run_ids if (result := self.result(run_id))}

    def result(self, run_id: str) -> Result | None:
        path = self._results / f"{run_id}.json"
        return _read(RESULT, path, "Delete it, and the sweep repeats that run.") if path.is_file() else None

    def save(self, result: Result) -> None:
        try:
            replace_file(self._results / f"{result.run_id}.json", RESULT.dump_json(result))
        except OSError as error:
            raise FedrigError(
                f"Cannot write to {self._results}: {error.strerror}. The same command carries on."
            ) from error


def _read(kind: TypeAdapter[Record], path: Path, fix: str) -> Record:
    try:
        values = json.loads(path.read_bytes())
        if values["format"] > FORMAT:
            raise newer_format(path, values["format"])
        return kind.validate_python(values)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged. {fix}") from error
