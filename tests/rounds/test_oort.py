"""Oort on handwritten histories, and in a run."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from fedrig_core.selection.oort import Oort
from fedrig_core.selection.selector import Observation, SelectionContext
from tests.rounds.rig import mix

SEEN = Observation(
    **{"device": 0, "device_class": "quick", "round": 1, "started_round": 1, "deadline_s": 40},
    **{"outcome": "accepted", "cause": None, "arrived": True, "elapsed_s": 15},
    **{"samples": 100, "steps": 10, "loss": None},  # all trained on
)


def oort_of(rig, *overrides):
    """Returns Oort, the population, and a function that asks for devices."""
    federation = rig.federation(*overrides)
    oort, population = Oort(federation.experiment), federation.population
    classes = np.array(population.class_of, dtype=object)
    known = {"seed": 1, "model_version": 0, "time_s": 0, "deadline_s": 40, "classes": classes}

    def select(round_number, online, count, call=0):
        context = SelectionContext(round=round_number, call=call, samples=np.full(len(classes), 100), **known)
        return oort.select(online, count, context)

    return oort, population, select


def test_a_score_is_scaled_utility_plus_neglect_times_the_penalty(rig):
    oort, *_ = oort_of(rig)
    oort.observe(replace(SEEN, device=0, round=1, loss=1.0, elapsed_s=10))
    oort.observe(replace(SEEN, device=1, round=2, loss=4.0, elapsed_s=10, steps=5))  # 50 samples
    oort.observe(replace(SEEN, device=2, round=4, loss=3.0, elapsed_s=20))
    oort.observe(replace(SEEN, device=3, round=4, outcome="offline", arrived=False, elapsed_s=40))
    scaled = [0, 100 / 196, 1]  # of 100, 200 and 300, which is clipped to 296
    scaled.append(sum(scaled) / 3)
    expected = [
        (utility + math.sqrt(0.1 * math.log(5) / last)) * penalty
        for utility, last, penalty in zip(scaled, [1, 2, 4, 4], [1, 1, 1 / 4, 1 / 16], strict=True)
    ]
    assert oort.scores(5, np.arange(4)) == approx(expected)


@pytest.mark.parametrize(("round_number", "untried"), [(2, 17), (11, 11), (99, 4)])
def test_exploration_decays_and_the_other_places_go_to_high_scores(rig, round_number, untried):
    oort, population, select = oort_of(rig, "data.devices=200", "round.select=20")
    for device in range(100):
        oort.observe(replace(SEEN, device=device, loss=9.0 if device < 30 else 1.0))
    cohort = select(round_number, population.everyone, 20)
    assert len(set(cohort)) == 20 and sum(device >= 100 for device in cohort) == untried
    assert not any(30 <= device < 100 for device in cohort)
    assert select(round_number, np.arange(95, 105), 10) == list(range(95, 105))


@pytest.mark.parametrize(("round_number", "share"), [(2, 0.855), (99, 0.2)])
def test_places_that_are_filled_one_by_one_keep_the_share_of_exploration(rig, round_number, share):
    oort, population, select = oort_of(rig, "data.devices=40", "round.select=4")
    for device in range(20):
        oort.observe(replace(SEEN, device=device, loss=1.0))
    chosen = [select(round_number, population.everyone, 1, call)[0] for call in range(500)]
    assert sum(device >= 20 for device in chosen) / 500 == approx(share, abs=0.05)


def test_the_untried_are_drawn_by_the_speed_of_their_class(rig):
    """Twice the preferred time gives a quarter of the weight."""
    oort, population, select = oort_of(rig, "data.devices=40", mix(0.5), "round.select=1")
    quick, slow = (np.flatnonzero(np.array(population.class_of) == name) for name in ("quick", "slow"))
    for device in (*quick[:2], *slow[:2]):
        oort.observe(replace(SEEN, device=device, elapsed_s=10 if device in quick else 20))
    untried = np.sort([*quick[2:], *slow[2:]])
    drawn = Counter(population.class_of[select(number, untried, 1)[0]] for number in range(2, 502))
    assert drawn["quick"] / 500 == approx(0.8, abs=0.05)


def test_the_pacer_relaxes_when_utility_stalls_and_tightens_when_it_soars(rig):
    (oort, population, select), percentiles = oort_of(rig), []
    for period, loss in enumerate([1.0, 1.05, 1.0, 0.5, 3.0], 1):
        oort.observe(replace(SEEN, round=20 * period, loss=loss))
        select(20 * period + 1, population.everyone, 4)
        percentiles.append(oort.percentile)
    assert percentiles == [10, 15, 20, 20, 15]


def test_a_run_records_the_losses_and_comes_to_prefer_quick_devices(rig):
    settings = "task=synthetic", "fleet.timing_only=false", "data.devices=40", "round.select=4", "rounds=40"
    rules = "round.selection=oort", "round.deadline_s=99", "evaluate_every=99", "training.max_samples=20"
    run = rig.run(*settings, *rules, mix(0.5), "population.profiles=" + str(rig.profiles_for("synthetic")))
    assert all(task.loss_rms > 0 for task in run.tasks)
    assert Counter(task.device_class for task in run.tasks[-40:])["quick"] >= 32
