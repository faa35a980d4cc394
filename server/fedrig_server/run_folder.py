"""Fills a run's folder as the run goes, and completes it however the run ends."""

import json
import shutil
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import safetensors.torch
from pydantic_core import to_json
from torch import Tensor

from fedrig_core.durable import replace_file
from fedrig_core.errors import FedrigError, InputError
from fedrig_core.experiment.schema import Experiment
from fedrig_core.failures import describe_failure
from fedrig_core.learning.weights import model_sha256
from fedrig_core.loading.files import FILE_NAME, load_experiment
from fedrig_core.record import events, flower_warnings, log, summary
from fedrig_core.record.fidelity import explain
from fedrig_core.record.log import EventLog, Listener
from fedrig_core.record.user_packages import describe_packages
from fedrig_core.user_code.data_manifest import SAMPLES_NAME
from fedrig_server import checkpoint, resuming, run_opening
from fedrig_server.federation import Federation
from fedrig_server.interrupts import uninterrupted
from fedrig_server.key_warnings import ignored_key_warnings
from fedrig_server.submodels.personal_store import PERSONAL_FOLDER, PersonalStore

MODEL_FORMAT = 1
# Given up at the end, so that a full disk takes the summary.
_RESERVE_NAME, _RESERVE_BYTES = "reserve", 65_536


@runtime_checkable
class _Warns(Protocol):
    """An algorithm with warnings of its own, as one that hosts a Flower strategy has."""

    def send_warnings_to(self, warn: Callable[[str], None]) -> None: ...


class RunRecord:
    """Holds a run's log and checkpoints, and writes its model and summary at the end."""

    def __init__(
        self,
        federation: Federation,
        folder: Path,
        listeners: Sequence[Listener],
        replay_of: str | None = None,
        shared_summary: summary.Summary | None = None,
    ) -> None:
        """`shared_summary` is an empty one that a listener fills, so that no event is summed up twice."""
        self._replay_of = replay_of
        self.replayed_experiment: dict[str, Any] | None = None  # as that run saved it
        self._federation = federation
        self._folder = folder = folder.absolute()  # a Flower app runs in a working folder of its own
        self._created: events.RunCreated | None = None
        self._early_notices: list[events.Notice] | None = []
        self._summary = shared_summary or summary.Summary()
        self._warned: set[str] = set()
        self._started: events.RunStarted | None = None
        # Device state and spooled updates, until the run has finished.
        self.work_dir = federation.algorithm.scratch_dir = folder / resuming.WORK_NAME
        if isinstance(federation.algorithm, _Warns):
            federation.algorithm.send_warnings_to(self.warn)
        self._lock = resuming.lock(folder)
        resumed, self._is_replaying = resuming.rewind(folder), True
        listeners = listeners if shared_summary else [self._summary, *listeners]
        self.log = EventLog(folder, [*listeners, self._watch])
        self._is_replaying = False
        self.checkpoints = resuming.Checkpoints(folder, self.log, resumed, federation.experiment.can_resume)
        model = checkpoint.model_in(resumed.state.tensors) if resumed else federation.initial_model
        self.current_tensors: Callable[[], dict[str, Tensor] | None] = lambda: federation.state_dict(model)
        self.personal = PersonalStore()
        shutil.rmtree(folder / PERSONAL_FOLDER, ignore_errors=True)  # of the run before it was resumed

    def warn(self, text: str) -> None:
        self._notify(events.Notice(level="warning", text=text))

    def inform(self, text: str) -> None:
        self._notify(events.Notice(level="info", text=text))

    def introduce(self, algorithm_label: str = "A Flower app", model_bytes: int = 0) -> None:
        """Write the log's first event, once. A Flower app's has to wait until the app shows its strategy."""
        if self._created is not None and (notices := self._early_notices) is not None:
            packages = describe_packages(self._federation.experiment, self._folder)
            self.log.record(
                replace(
                    self._created, algorithm_label=algorithm_label, model_bytes=model_bytes, packages=packages
                )
            )
            self._early_notices = None
            for notice in notices:
                self.log.record(notice)

    def _notify(self, notice: events.Notice) -> None:
        if (waiting := self._early_notices) is None:
            self.log.record(notice)
        else:
            waiting.append(notice)

    @property
    def is_introduced(self) -> bool:
        return self._early_notices is None

    def experiment_for_workers(self) -> Experiment:
        """Returns the experiment with the copies of its files in this folder, which workers read."""
        return load_experiment(str(self._folder / FILE_NAME))

    def figures(self) -> dict[str, Any]:
        return self._summary.figures()

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Ctrl-C inside the block is an ending like any other. Failures are recorded, and raised again."""
        status: events.Status = "failed"
        failure, has_begun = None, False
        try:
            with uninterrupted():
                self._begin()
            has_begun = True
            with flower_warnings.diverted(lambda text: self.warn(flower_warnings.PREFIX + text)):
                yield
            status = "finished"
        except KeyboardInterrupt:
            status = "interrupted"
        except BaseException as error:  # also sys.exit() in the user's code
            failure = error
        with uninterrupted():
            self._end(status, failure)
        if not has_begun:  # so the block cannot be entered
            raise KeyboardInterrupt

    def _begin(self) -> None:
        federation = self._federation
        (self.work_dir / _RESERVE_NAME).write_bytes(bytes(_RESERVE_BYTES))
        if self._summary.created is not None:
            self._early_notices = None
            self.log.record(
                *run_opening.resumption_events(self._summary.created, self.checkpoints.start.round)
            )
            return
        self._created = run_opening.create_run(federation, self._folder, self._replay_of)
        if not federation.experiment.has_flower_app:
            self.introduce(federation.algorithm.label, federation.initial_model.nbytes)
        for notice in run_opening.opening_notices(federation):
            self._notify(notice)

    def _end(self, status: events.Status, failure: BaseException | None) -> None:
        """On a full disk it writes what it can."""
        (self.work_dir / _RESERVE_NAME).unlink(missing_ok=True)
        shutil.rmtree(self.work_dir / "updates", ignore_errors=True)
        digest = None
        try:
            try:
                self.introduce()
                if self._summary.created and (tensors := self.current_tensors()) is not None:
                    metadata = {"fedrig_format": str(MODEL_FORMAT)}
                    if base := self._federation.unsaved_base():
                        metadata["fedrig_base_sha256"] = model_sha256(base)
                    replace_file(self._folder / summary.MODEL_NAME, safetensors.torch.save(tensors, metadata))
                    digest = model_sha256(tensors)
                    self.personal.write_files(self._folder / PERSONAL_FOLDER, self._federation.module)
            except KeyboardInterrupt:  # the user's state_dict() was stuck
                status = "failed" if failure else "interrupted"
            except BaseException as error:
                status, failure = "failed", failure or error
            if self._summary.created:  # or else it failed before there was a run to sum up
                error_text = self._explained(failure) if failure else None
                self.log.record(events.RunEnded(status=status, error=error_text, model_sha256=digest))
                text = json.dumps(json.loads(to_json(self.figures(), inf_nan_mode="null")), indent=2)
                replace_file(self._folder / summary.FILE_NAME, f"{text}\n".encode())
        except OSError as error:
            status, failure = "failed", failure or error
        finally:
            self.log.close()
            self._lock.release()
        self._remove_leftovers(status)
        if isinstance(failure, InputError):
            raise failure
        if failure is not None:
            raise FedrigError(self._explained(failure) + self._save_traceback(failure)) from failure

    def _remove_leftovers(self, status: events.Status) -> None:
        if status == "finished" or not self.checkpoints.saved_round:
            (self._folder / checkpoint.FILE_NAME).unlink(missing_ok=True)
            shutil.rmtree(self.work_dir, ignore_errors=True)
        if not (self._folder / FILE_NAME).exists():  # it failed while it copied its inputs
            (self._folder / log.FILE_NAME).unlink(missing_ok=True)
            for name in ("inputs", SAMPLES_NAME):
                shutil.rmtree(self._folder / name, ignore_errors=True)

    def _save_traceback(self, failure: BaseException) -> str:
        """Returns a sentence that says where the traceback is, if there is one worth reading."""
        if isinstance(failure, FedrigError | OSError):
            return ""
        path = self._folder / resuming.TRACEBACK_NAME
        try:
            replace_file(path, "".join(traceback.format_exception(failure)).encode(errors="replace"))
        except OSError:
            return ""
        return f" The traceback is in {path}."

    def _explained(self, failure: BaseException) -> str:
        text = describe_failure(failure, self._federation.experiment.own_files, self._folder)
        if self.checkpoints.saved_round:
            text = f"{text.rstrip('.')}. --resume carries on after round {self.checkpoints.saved_round}."
        return text

    def _watch(self, event: events.Event) -> None:
        """Warns once of each thing that makes the figures doubtful, as soon as it shows."""
        if isinstance(event, events.TaskEnded):
            return
        if isinstance(event, events.RunStarted):
            self._warn_of_ignored_keys(event)
            earlier, self._started = self._started, event
            if earlier and (earlier.fleet, earlier.enforcement) != (event.fleet, event.enforcement):
                self._warn_once(
                    "fleet",
                    f"Until it was resumed, this run had a {earlier.fleet} fleet, with its CPU held by "
                    f"{earlier.enforcement.cpu} and its links by {earlier.enforcement.link}.",
                )
        if not isinstance(event, events.RoundEnded | events.Evaluated):
            return
        if "fidelity" not in self._warned and self._summary.fidelity.trustworthy is False:
            reason = explain(self.figures()["fidelity"])
            self._warn_once("fidelity", f"By round {event.round} the run is not trustworthy: {reason}.")
        if self._summary.diverged:
            rates = "training.learning_rate"
            if self._federation.experiment.algorithm.server_optimizer:
                rates += " or algorithm.server_learning_rate"
            self._warn_once(
                "divergence",
                f"By round {event.round} the loss has blown up, or the updates are not finite. Unless the "
                f"run recovers, it counts as diverged. A lower {rates} may help.",
            )

    def _warn_of_ignored_keys(self, started: events.RunStarted) -> None:
        if not self._is_replaying:
            shown = {*self.figures()["warnings"]}  # before the run was resumed
            for text in ignored_key_warnings(self._federation, started, self.replayed_experiment):
                if text not in shown:
                    self.warn(text)

    def _warn_once(self, topic: str, text: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            if not self._is_replaying:  # or else the log has the warning already
                self.warn(text)
