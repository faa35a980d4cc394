"""The root-mean-square loss of the samples that a task trains on, by which Oort selects devices.

A sample's loss is the objective's on a batch of that sample alone, from the outputs of the training step.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fedrig_core.errors import ExperimentError
from fedrig_core.experiment.schema import Experiment
from fedrig_core.learning.objective import Objective


def wants_loss_rms(experiment: Experiment) -> bool:
    return experiment.round.selection == "oort"


class LossTally:
    """A sample counts each time that it is trained on."""

    def __init__(self, objective: Objective) -> None:
        self._objective = objective
        self._squares, self._count = 0.0, 0

    def add(self, outputs: Tensor, targets: Tensor, batch_loss: Tensor) -> None:
        losses = sample_losses(self._objective, outputs, targets)
        if batch_loss.isfinite():  # then 0/0 is from a sample with nothing to predict, which has no loss
            losses = losses[~losses.isnan()]
        self._squares += float(losses.double().square().sum())
        self._count += len(losses)

    @property
    def rms(self) -> float:
        return math.sqrt(self._squares / max(self._count, 1))


@torch.no_grad()
def sample_losses(objective: Objective, outputs: Tensor, targets: Tensor) -> Tensor:
    if objective.is_cross_entropy and outputs.ndim == 2:
        return cross_entropy(outputs, targets, reduction="none")
    rows = 1 if objective.predictions is None else objective.predictions(targets).tolist()
    samples = zip(outputs.split(rows), targets.split(1), strict=True)
    return torch.stack([objective.loss(*sample) for sample in samples])


def check_sample_losses(objective: Objective) -> None:
    """A batch's loss should be some mean of its samples'. One that compares samples, say, is not."""
    if objective.probe is None:
        return
    try:
        whole = float(objective.loss(*objective.probe))
        losses = [
            each for each in sample_losses(objective, *objective.probe).tolist() if not math.isnan(each)
        ]
    except Exception as error:  # the user's code
        fault = f"fails on a single sample ({error})"
    else:
        if losses and min(losses) < 0:
            fault = "can be negative, so that its square says nothing of how badly a sample is fitted"
        elif not losses or not min(losses) * (1 - 1e-4) <= whole <= max(losses) * (1 + 1e-4) < math.inf:
            fault = "is no mean of the losses of a batch's samples"
        else:
            return
    raise ExperimentError(
        f"round.selection = \"oort\" goes by each sample's own loss, and the task's loss {fault}. "
        "Change the loss, or round.selection."
    )
