"""Where TCP decides the transfers' times, the links are judged in their place."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from fedrig.run_terminal import Terminal
from fedrig_core.record.fidelity import explain
from fedrig_core.record.summary import Summary
from tests.record.networks import checked, opening
from tests.rounds.test_record import fidelity, task

LOSSLESS = {"intended_loss": 0.0}


@pytest.mark.parametrize(
    ("changes", "key", "holds"),
    [
        ({"delivered_bytes": 9.6e6}, "rate_ok", True),
        ({"delivered_bytes": 9.4e6}, "rate_ok", False),
        ({"delivered_bytes": 10.6e6}, "rate_ok", False),
        ({"intended_bytes": 1e6, "delivered_bytes": 5e5}, "rate_ok", None),
        ({"round_trip_s": 0.104}, "round_trip_ok", True),
        ({"round_trip_s": 0.106}, "round_trip_ok", False),
        ({"round_trip_s": 0.001}, "round_trip_ok", False),
        ({"round_trip_s": 0.115, "speed": 10}, "round_trip_ok", True),  # 1.5 ms on the wall
        ({"round_trip_s": 0.125, "speed": 10}, "round_trip_ok", False),
        ({"intended_round_trip_s": 0.0, "round_trip_s": 0.001}, "round_trip_ok", True),
        ({"round_trip_s": None}, "round_trip_ok", None),
        ({"lost_packets": 260}, "loss_ok", True),
        ({"lost_packets": 400}, "loss_ok", False),
        ({"lost_packets": 0}, "loss_ok", False),
        ({"sent_packets": 1000, "lost_packets": 10}, "loss_ok", None),
        ({"sent_packets": 1000, "lost_packets": 100}, "loss_ok", False),
        ({"lost_packets": 2000, "bottleneck": "wifi"}, "loss_ok", False),
        (LOSSLESS | {"lost_packets": 40}, "stray_loss_ok", True),
        (LOSSLESS | {"lost_packets": 400}, "stray_loss_ok", False),
        (LOSSLESS | {"sent_packets": 20, "lost_packets": 1}, "stray_loss_ok", None),
    ],
)
def test_each_check_passes_fails_or_says_that_it_cannot_tell(changes, key, holds):
    found = fidelity(checked(**changes))
    assert found["link"][key] is holds
    assert found["trustworthy"] is (holds is not False)
    assert ("Close other programs" in explain(found)) == (holds is False)
    assert ("could not be checked" in explain(found)) == (holds is None)


def test_checks_that_are_too_small_alone_count_together():
    small = checked(intended_bytes=1e5, delivered_bytes=8e4, sent_packets=100, lost_packets=0)
    found = fidelity(
        *[small] * 100,
        checked(intended_bytes=0, delivered_bytes=0, round_trip_s=9, sent_packets=0, lost_packets=0),
    )
    assert (found["link"]["rate_error"], found["link"]["round_trip_ok"]) == (approx(-0.2), True)
    assert "delivered 80.0% of their rate, and lost 0.00% of packets, where 1.00% was" in explain(found)


def test_chance_alone_does_not_fail_a_sound_link():
    draws = np.random.default_rng(1)
    for sent in (50, 500, 5000, 500_000):
        for lost in draws.binomial(sent, 0.005, 100).tolist():
            assert fidelity(checked(intended_loss=0.005, sent_packets=sent, lost_packets=lost))["trustworthy"]


def test_the_prediction_is_set_against_finished_transfers_and_has_no_part_in_the_verdict(capsys):
    stopped = replace(checked(measured=(2.5, 5, 0.1)), outcome="late", cause="upload", stopped_in="upload")
    figures = Summary([*opening(), checked(measured=(4, 5, 12)), stopped]).figures()
    found = figures["fidelity"]
    assert (found["transfers_predicted"], found["trustworthy"]) == (3, True)
    assert (found["prediction_error_p50"], found["prediction_error_p90"]) == approx((0.5, 0.7))
    Terminal().show_summary(figures, "runs/a")
    text = capsys.readouterr().out
    assert "the simulator was off by 50.0% at the median and 70.0% at the 90th percentile, over 3" in text
    assert "the links passed the checks of their rate, round trip and loss" in text


def test_an_earlier_release_predicted_and_checked_nothing_and_a_modelled_link_needs_no_check():
    found = fidelity(task((4, 5, 12), transfers_are_modelled=False))
    assert (found["prediction_error_p50"], found["trustworthy"]) == (None, True)
    assert "the links' rate, round trip and loss could not be checked" in explain(found)
    assert fidelity(task())["link"] is None
