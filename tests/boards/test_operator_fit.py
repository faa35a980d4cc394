"""`fedrig profile --operators`: the trials, the fit, and the class that comes of them."""

import subprocess
import sys
from dataclasses import replace
from unittest.mock import MagicMock

import pytest
import torch
from pytest import approx

from fedrig.boards import measuring
from fedrig.boards.cost_fit import fit_cost_ns, held_out_errors, operator_costs
from fedrig.boards.facts import parse_values
from fedrig.boards.ssh import BoardError
from fedrig_client import profiling
from fedrig_core.devices.operators import trials
from fedrig_core.devices.operators.costs import total_s
from fedrig_core.devices.operators.trials import TIMINGS, TRIALS, Timing
from fedrig_core.devices.operators.work import KINDS, Work
from fedrig_core.devices.profiles import Link, Normal, Timed, read_profiles
from tests.boards.typed import fedrig
from tests.runs import summary_of

COST_NS = dict(zip(KINDS, (0.1, 20, 2, 30, 5000, 0.05, 4, 10, 40_000), strict=True))


@pytest.fixture(scope="module")
def timings():
    """What a board answers."""
    output = subprocess.check_output([sys.executable, "-m", trials.__name__, "0"], text=True)
    return TIMINGS.validate_json(parse_values(output)["trials"])


def test_the_trials_tell_every_kind_apart_even_without_any_one_of_them(timings):
    assert [each.model for each in timings] == list(TRIALS)
    costs = operator_costs([replace(each, step_s=total_s(COST_NS, each.work)) for each in timings])
    assert costs.cost_ns == approx(COST_NS, rel=1e-6)
    assert (costs.p90_error, costs.unusual_operators) == (approx(0, abs=1e-6), ["conv1d"])
    assert (costs.smallest_batch, costs.largest_batch) == (4, 256)


def test_a_board_is_asked_for_its_trials_and_its_answer_is_fitted(timings, monkeypatch):
    steps = profiling.StepProfile(
        task="digits", step_ms=Normal(mean=5), timed=Timed(model="cnn", batch_size=10), machine="a"
    )
    answers = {
        profiling.__name__: f"fedrig:profile={steps.model_dump_json()}",
        trials.__name__: f"Welcome!\nfedrig:trials={TIMINGS.dump_json(timings).decode()}\n",
    }
    facts = MagicMock()
    facts.root_shell().run = lambda words, timeout_s: answers[words[words.index("-m") + 1]]
    monkeypatch.setattr(measuring, "probe", lambda board: facts)
    monkeypatch.setattr(measuring, "Shell", MagicMock())
    monkeypatch.setattr(measuring, "measure_link", lambda: Link(downlink_mbps=1, uplink_mbps=1))
    assert measuring.measure_board(None, 1, None, with_operators=True).operators == operator_costs(timings)
    answers[trials.__name__] = "fedrig:trials=[{}]"
    assert measuring.measure_board(None, 1, None, with_operators=False).operators is None
    with pytest.raises(BoardError, match="fedrig pi upgrade"):
        measuring.measure_board(None, 1, None, with_operators=True)


def test_a_reading_is_the_time_of_one_step_and_a_slow_turn_is_outvoted(monkeypatch):
    clock = [0.0]

    def take_step():
        clock[0] += 0.5 if clock[0] < 1 else 0.125

    monkeypatch.setattr(trials, "_prepare", lambda: (None, take_step))
    assert [each.step_s for each in trials.time_steps({"only": ()}, 3, lambda: clock[0])] == [0.125]


def test_an_error_comes_from_a_fit_that_never_saw_the_model():
    work = Work(1, dict.fromkeys(KINDS, 0) | {"operators": 1})
    timings = [Timing("a1", work, 1), Timing("a2", work, 1), Timing("b", work, 2)]
    # Between 1 s and 2 s, (c − 1)² + (c / 2 − 1)² is least at c = 1.2.
    assert fit_cost_ns(timings[1:])["operators"] == approx(1.2e9)
    assert held_out_errors(timings) == approx([0.2, 0.2, -0.5])
    assert held_out_errors(timings, group_of=lambda model: model[0]) == approx([1, 1, -0.5])


def test_this_machines_costs_time_a_model_that_was_not_profiled(data_root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(profiling, "SPAN_S", 0.02)
    threads = torch.get_num_threads()
    status, shown = fedrig("profile", "--operators", "--seconds", "1")
    torch.set_num_threads(threads)
    assert (status, "at the median" in shown) == (0, True), shown

    keys = "population.profiles=profile.toml", "population.mix={local=1}", "model=logistic", "rounds=1"
    assert (
        fedrig("run", "--on", "sim", "--port", "0", "--out", "run", *(f"--set={key}" for key in keys))[0] == 0
    )
    estimate = summary_of(tmp_path / "run")["step_time_estimates"]["local"]
    costs = read_profiles(tmp_path / "profile.toml").classes["local"].operators
    assert (estimate["median_error"], 0 < estimate["step_s"] < 1) == (costs.median_error, True)
