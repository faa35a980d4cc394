"""Decides whether an update may be aggregated, by the same rules on every fleet."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from fedrig_core.algorithms.fedavg import FedAvg, Update, are_finite
from fedrig_core.learning.sample_loss import needs_loss_rms, wants_loss_rms
from fedrig_core.record.warn_once import WarnOnce


@dataclass(frozen=True)
class Fault:
    """Says why a device's reply holds no usable update."""

    cause: str
    explanation: str = ""  # for a fault that the user can mend


class Screener:
    """Screens updates, and explains each cause of rejection once. Threads may share it."""

    def __init__(self, algorithm: FedAvg, warn: Callable[[str], None]) -> None:
        self._algorithm = algorithm
        self._wants_loss_rms = wants_loss_rms(algorithm.experiment)
        self._needs_loss_rms = needs_loss_rms(algorithm.experiment)
        self._warn_once = WarnOnce(warn)

    def screen(self, update: Update, samples: int | None = None) -> Update | str:
        """Returns the update, or the cause of its rejection. `samples` is what its device is known to use."""
        return self._screen(update, samples, update.reply.is_finite())

    def screen_together(self, updates: Sequence[Update]) -> list[Update | str]:
        """Returns `screen`'s answer for each update. It is quicker, and needs room for a copy of them all."""
        if len(updates) > 1 and are_finite([each.reply for each in updates]):
            return [self._screen(each, None, True) for each in updates]
        return [self.screen(each) for each in updates]

    def _screen(self, update: Update, samples: int | None, is_finite: bool) -> Update | str:
        is_optional = self._wants_loss_rms and not self._needs_loss_rms
        if is_void := is_optional and not math.isfinite(update.loss_rms or 0.0):
            update = replace(update, loss_rms=None)  # an update counts as it would under any other selector
        if fault := self._find_fault(update, samples, is_finite):
            return self.reject(fault)
        if is_void:
            self._warn_once(
                "The selector gets seen.loss = None for some tasks, since the loss of a single sample "
                "failed, was negative or was not finite."
            )
        return update

    def reject(self, fault: Fault) -> str:
        """Returns the fault's cause, after a warning if it is the first with that cause."""
        if fault.explanation:
            self._warn_once(f"Updates are rejected as {fault.cause}: {fault.explanation}.", fault.cause)
        return fault.cause

    def _find_fault(self, update: Update, samples: int | None, is_finite: bool) -> Fault | None:
        if update.samples < 1:
            return Fault("zero_weight")
        if samples is not None and update.samples != samples:
            return Fault("wrong_weight")
        loss, rms = update.reply.loss_before, update.loss_rms or 0.0
        needs_loss = self._algorithm.weighs_by_loss
        has_wrong_rms = self._needs_loss_rms if update.loss_rms is None else not self._wants_loss_rms
        if (needs_loss and loss is None) or has_wrong_rms or rms < 0:
            return Fault("malformed")
        if not (math.isfinite(rms) and is_finite):
            if self._algorithm.experiment.privacy.clip is None:
                return Fault("not_finite")
            # A rejection could fail the round, and so let the values of one update decide the model.
            self._warn_once("Some updates are not finite. Under privacy.clip, each counts as a move of zero.")
        if needs_loss and loss is not None and loss < 0:
            return Fault(
                "negative_loss",
                f"{self._algorithm.label} weighs each device by a power of its loss, and a device's loss is "
                "below zero. Add a constant to the workload's loss, or choose another algorithm",
            )
        return None
