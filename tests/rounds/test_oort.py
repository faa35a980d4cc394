"""Oort on handwritten histories, and in a run."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from fedrig_core.record import events
from fedrig_core.selection.oort import Oort
from tests.rounds.rig import mix


@pytest.fixture
def task(rig):
    """Of 100 samples, all trained on."""
    return rig.run().tasks[0]


def oort_of(rig, *overrides):
    federation = rig.federation(*overrides)
    return Oort(federation.experiment, federation.population), federation.population


def test_a_score_is_scaled_utility_plus_neglect_times_the_penalty(rig, task):
    oort, _ = oort_of(rig)
    oort(events.CohortSelected(round=1, time_s=0, online=4, devices=[], deadline_s=40))
    oort(replace(task, device=0, round=1, loss_rms=1.0, elapsed_s=10))
    oort(replace(task, device=1, round=2, loss_rms=4.0, elapsed_s=10, steps=5))  # 50 samples
    oort(replace(task, device=2, round=4, loss_rms=3.0, elapsed_s=20))
    oort(
        replace(task, device=3, round=4, outcome="offline", cause="dropped", stopped_in="upload", elapsed_s=1)
    )
    scaled = [0, 100 / 196, 1]  # of 100, 200 and 300, which is clipped to 296
    scaled.append(sum(scaled) / 3)
    expected = [
        (utility + math.sqrt(0.1 * math.log(5) / last)) * penalty
        for utility, last, penalty in zip(scaled, [1, 2, 4, 4], [1, 1, 1 / 4, 1 / 16], strict=True)
    ]
    assert oort.scores(5, np.arange(4)) == approx(expected)


@pytest.mark.parametrize(("round_number", "untried"), [(2, 17), (11, 11), (99, 4)])
def test_exploration_decays_and_the_other_places_go_to_high_scores(rig, task, round_number, untried):
    oort, population = oort_of(rig, "data.devices=200", "round.select=20")
    for device in range(100):
        oort(replace(task, device=device, loss_rms=9.0 if device < 30 else 1.0))
    cohort = oort.select(round_number, population.everyone)
    assert len(set(cohort)) == 20 and sum(device >= 100 for device in cohort) == untried
    assert not any(30 <= device < 100 for device in cohort)
    assert oort.select(round_number, np.arange(95, 105)) == list(range(95, 105))


def test_the_untried_are_drawn_by_the_speed_of_their_class(rig, task):
    """Twice the preferred time gives a quarter of the weight."""
    oort, population = oort_of(rig, "data.devices=40", mix(0.5), "round.select=1")
    quick, slow = (np.flatnonzero(np.array(population.class_of) == name) for name in ("quick", "slow"))
    for device in (*quick[:2], *slow[:2]):
        oort(replace(task, device=device, elapsed_s=10 if device in quick else 20))
    untried = np.sort([*quick[2:], *slow[2:]])
    drawn = Counter(population.class_of[oort.select(number, untried)[0]] for number in range(2, 502))
    assert drawn["quick"] / 500 == approx(0.8, abs=0.05)


def test_the_pacer_relaxes_when_utility_stalls_and_tightens_when_it_soars(rig, task):
    (oort, _), percentiles = oort_of(rig), []
    for period, loss in enumerate([1.0, 1.05, 1.0, 0.5, 3.0], 1):
        oort(replace(task, loss_rms=loss))
        oort(events.RoundEnded(round=20 * period, start_s=0, end_s=0, failure=None, model_version=0))
        percentiles.append(oort.percentile)
    assert percentiles == [10, 15, 20, 20, 15]


def test_a_run_records_the_losses_and_comes_to_prefer_quick_devices(rig):
    settings = "task=synthetic", "fleet.timing_only=false", "data.devices=40", "round.select=4", "rounds=40"
    rules = "round.selection=oort", "round.deadline_s=99", "evaluate_every=99", "training.max_samples=20"
    run = rig.run(*settings, *rules, mix(0.5), "population.profiles=" + str(rig.profiles_for("synthetic")))
    assert all(task.loss_rms > 0 for task in run.tasks)
    assert Counter(task.device_class for task in run.tasks[-40:])["quick"] >= 32
