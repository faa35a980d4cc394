"""Makes some devices send corrupt updates, to test what an algorithm withstands."""

import math
from dataclasses import replace

import numpy as np
import torch

from fedrig_core import seeds
from fedrig_core.experiment.schema import Experiment
from fedrig_core.learning.training import Job, LocalProblem, Trained
from fedrig_core.learning.weights import Weights


class Corruption:
    """Chooses the corrupt devices for a whole run, and spoils their weights after they have trained."""

    def __init__(self, experiment: Experiment) -> None:
        self._seed, self._settings = experiment.seed, experiment.corruption
        everyone = np.arange(experiment.data.devices)
        count = math.floor(self._settings.share * len(everyone) + 0.5)
        self.devices = frozenset(
            seeds.lowest_draws(self._seed, "corrupt", 0, everyone, count) if count else ()
        )

    def apply(self, job: Job, problem: LocalProblem, trained: Trained) -> Trained:
        if job.device not in self.devices:
            return trained
        start, scale = problem.start.parameters, self._settings.scale
        match self._settings.kind:
            case "reverse":
                spoilt = start - scale * (trained.weights.parameters - start)
            case "noise":
                draws = seeds.generator(self._seed, "noise", job.round_number, job.device)
                spoilt = start + scale * torch.from_numpy(draws.standard_normal(len(start))).to(start.dtype)
            case "constant":
                spoilt = torch.full_like(start, scale)
            case "not_finite":
                spoilt = torch.full_like(start, math.nan)
        return replace(trained, weights=Weights(spoilt, trained.weights.buffers))
