"""Oort (Lai et al., 2021): selecting the devices whose data has most to teach, unless they are slow.

It listens to the event log, and uses only what a server sees: each device's class and number of samples,
the loss that it last reported, and how long the server waited for it.
"""

import math

import numpy as np
from numpy.typing import NDArray

from fedrig_core import seeds
from fedrig_core.data.partition import Indices
from fedrig_core.devices.population import Population
from fedrig_core.experiment.schema import Experiment
from fedrig_core.record import events

Floats = NDArray[np.float64]

FIRST_EXPLORATION, EXPLORATION_DECAY, LEAST_EXPLORATION = 0.9, 0.95, 0.2
CLIP_PERCENTILE = 98
CUT_OFF_SHARE = 0.7
FIRST_PERCENTILE, PACER_POINTS, PACER_ROUNDS = 10, 5, 20
_LARGEST_UTILITY = 1e100  # so that no sum overflows, whatever a board reports


class Oort:
    def __init__(self, experiment: Experiment, population: Population) -> None:
        self._experiment = experiment
        held = population.train_counts
        self._samples = np.minimum(held, experiment.training.max_samples or held).astype(np.float64)
        self._class_of = np.unique(population.class_of, return_inverse=True)[1]
        self._utility = np.full(len(held), np.nan)  # until a device has reported a loss
        self._duration_s = np.zeros(len(held))
        self._last_round = np.zeros(len(held), dtype=np.int64)  # 0 for the untried
        self._deadline_s: float | None = None
        self.percentile = FIRST_PERCENTILE  # of the durations: the preferred one, T
        self._gained, self._gained_before = 0.0, 0.0  # utility, in this and the last period of the pacer

    def select(self, round_number: int, online: Indices) -> list[int]:
        places = min(self._experiment.invited, len(online))
        is_tried = self._last_round[online] > 0
        tried, untried = online[is_tried], online[~is_tried]
        share = max(LEAST_EXPLORATION, FIRST_EXPLORATION * EXPLORATION_DECAY ** (round_number - 1))
        # Either kind takes the places that the other cannot fill.
        exploring = min(len(untried), max(math.floor(share * places + 0.5), places - len(tried)))
        chosen = self._draw(round_number, untried, self._promise(untried), exploring)
        if exploiting := places - exploring:
            scores = self.scores(round_number, tried)
            is_close = scores >= CUT_OFF_SHARE * np.partition(scores, -exploiting)[-exploiting]
            chosen += self._draw(round_number, tried[is_close], scores[is_close], exploiting)
        return sorted(chosen)

    def scores(self, round_number: int, tried: Indices) -> Floats:
        utility = self._utility[tried]
        scaled = np.zeros(len(tried))
        if (is_known := ~np.isnan(utility)).any():
            known = utility[is_known]
            known = np.minimum(known, np.percentile(known, CLIP_PERCENTILE))
            scaled[is_known] = (known - known.min()) / (np.ptp(known) or 1.0)
            scaled[~is_known] = scaled[is_known].mean()
        neglect = np.sqrt(0.1 * math.log(round_number) / self._last_round[tried])
        scores: Floats = (scaled + neglect) * self._penalty(self._duration_s[tried])
        return scores

    def _promise(self, untried: Indices) -> Floats:
        """Nobody has timed these, so each is taken to be as fast as its class has been."""
        is_tried, classes = self._last_round > 0, self._class_of.max() + 1
        totals_s = np.bincount(self._class_of[is_tried], self._duration_s[is_tried], classes)
        means_s = totals_s / np.maximum(np.bincount(self._class_of[is_tried], minlength=classes), 1)
        return self._samples[untried] * self._penalty(means_s)[self._class_of[untried]]

    def _penalty(self, durations_s: Floats) -> Floats:
        known_s = self._duration_s[self._last_round > 0]
        preferred_s = max(float(np.percentile(known_s, self.percentile)), 1e-9) if len(known_s) else 1.0
        return (preferred_s / np.maximum(durations_s, preferred_s)) ** 2

    def _draw(self, round_number: int, devices: Indices, weights: Floats, count: int) -> list[int]:
        """Without replacement, in proportion to the weights: the first of exponential clocks to ring."""
        if count < len(devices):
            bits = seeds.draw_bits_for(self._experiment.seed, "oort", round_number, devices)
            rings = -np.log(((bits >> np.uint64(12)) + 0.5) / 2**52) / weights
            devices = devices[np.argpartition(rings, count)[:count]]
        chosen: list[int] = devices.tolist()
        return chosen

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.CohortSelected():
                self._deadline_s = event.deadline_s
            case events.TaskEnded() if event.cause != "worker_lost":  # which says nothing of the device
                self._learn(event)
            case events.RoundEnded() if event.round % PACER_ROUNDS == 0:
                self._pace()

    def _learn(self, task: events.TaskEnded) -> None:
        device = task.device
        self._last_round[device] = task.round
        if task.stopped_in is None:
            self._duration_s[device] = task.elapsed_s
        else:  # it takes at least as long as the server waited
            waited_s = task.elapsed_s if task.cause in events.CUT_OFF_CAUSES else self._deadline_s
            self._duration_s[device] = max(self._duration_s[device], waited_s or task.elapsed_s)
        if task.loss_rms is not None:
            trained = min(task.samples, task.steps * self._experiment.training.batch_size)
            self._utility[device] = utility = min(trained * task.loss_rms, _LARGEST_UTILITY)
            self._gained += utility

    def _pace(self) -> None:
        """Once the fast devices have little more to give, slower ones are let in."""
        gained, before = self._gained, self._gained_before
        if before and abs(gained - before) <= 0.1 * before:
            self.percentile = min(100, self.percentile + PACER_POINTS)
        elif before and gained >= 6 * before:
            self.percentile = max(PACER_POINTS, self.percentile - PACER_POINTS)
        self._gained, self._gained_before = 0.0, gained
