"""A user's algorithm may keep a cache or a log, and is refused if a result would go by the fleet."""

import copy
import random

import numpy as np
import pytest
import torch

import fedrig
from fedrig_server import tensor_store as store
from tests.own.both_fleets import FLEETS, Result, Runner
from tests.runs import interrupt_after, simulate_with, summary_of


@pytest.fixture
def run(tmp_path):
    return Runner(tmp_path, "remembering_algorithms.py")


@pytest.mark.parametrize(
    ("algorithm", "control", "unsaved"),
    [
        ("CachesAndLogs", "fedavg", "SERVER_LOG"),
        ("HoldsAllKinds", "fedavg", None),
        ("KeepsMoreStateLater", "fedavg", None),
        ("MomentumWithPlaceholders", "Momentum", None),
        ("MomentumInGlobal", "Momentum", "velocity"),
        ("MomentumInHelper", "Momentum", "self.step"),
    ],
)
def test_it_gives_the_model_of_its_tidy_twin(run, tmp_path, algorithm, control, unsaved):
    weights = run.on_both(algorithm).weights
    torch.testing.assert_close(weights, run("simulator", control).weights, rtol=0, atol=1e-6)
    for fleet in FLEETS:
        warnings = [
            text for text in summary_of(tmp_path / f"{algorithm}-{fleet}")["warnings"] if "resumed" in text
        ]
        assert [f"change {unsaved}," in text for text in warnings] == ([True] if unsaved else [])


def test_combine_draws_what_its_generators_give_in_a_script(run):
    one, two = torch.Generator().manual_seed(1), np.random.default_rng(2)
    three, four = np.random.RandomState(3), random.Random(4)
    expected = [
        {"1": torch.rand((), generator=one).item(), "2": two.random(), "3": three.rand(), "4": four.random()}
        for _ in range(4)
    ]
    assert run.on_both("DrawsOnServer").diagnostics == expected


def test_the_seed_of_a_devices_generator_counts(run):
    first = run("simulator", "DrawsOnDevice").weights["0.bias"]
    second = run("worker", "DrawsOnDevice", "algorithm.options.seed=2").weights["0.bias"]
    assert (first - second).abs().max() > 1e-4


@pytest.mark.parametrize(
    ("algorithm", "memory_bytes"),
    [
        ("DrawsOnServer", 10**6),
        ("MomentumWithPlaceholders", 10**6),
        ("GoesByOrder", 10**6),
        ("GoesByOrder", 0),
    ],
)
def test_a_resumed_run_ends_as_an_unbroken_one(run, tmp_path, monkeypatch, algorithm, memory_bytes):
    monkeypatch.setattr(store, "MEMORY_BYTES", memory_bytes)
    request = run.request(f"{algorithm}-simulator", algorithm)
    assert simulate_with(request, [interrupt_after(2)]) == 130
    run("simulator", algorithm, resume=True)
    out = tmp_path / f"{algorithm}-simulator"
    assert summary_of(out)["resumes"] == 1
    Result.of(out).assert_equals(run("worker", algorithm))


@pytest.mark.parametrize("fleet", FLEETS)
@pytest.mark.parametrize(
    ("algorithm", "words"),
    [
        ("RemembersOnSelf", "reply depends on what earlier calls left in self.first"),
        ("RemembersInTensor", "left in self.memory"),
        ("RemembersOnClass", "left in RemembersOnClass.seen"),
        ("RemembersInDefault", "left in a default argument of scale"),
        ("RemembersInClosure", "left in count"),
        ("RemembersInGeneratorList", "left in RemembersInGeneratorList.draws"),
        ("TellsDevicesThroughGlobal", "broadcast changes SETTINGS, which scale uses"),
        ("TellsServerThroughGlobal", "reply changes LOSSES, which combine uses"),
        ("CountsBroadcasts", "broadcast changes calls, and may be called several times"),
    ],
)
def test_what_would_differ_between_fleets_ends_the_run(run, tmp_path, fleet, algorithm, words):
    with pytest.raises(fedrig.FedrigError, match=words):
        run(fleet, algorithm)
    assert summary_of(tmp_path / f"{algorithm}-{fleet}")["rounds_succeeded"] == 1


def test_a_variable_of_a_module_beside_the_file_is_watched_too(run, tmp_path):
    (tmp_path / "shared.py").write_text("round_number = 1")
    (tmp_path / "mine.py").write_text("""
import fedrig, shared
class Mine(fedrig.FedAvg):
    def broadcast(self, model, round_number):
        shared.round_number = round_number
        return fedrig.Broadcast(model)
    def local_problem(self, broadcast, state):
        return fedrig.LocalProblem(broadcast.model, 0.1 * shared.round_number, broadcast.model.parameters)
""")
    with pytest.raises(fedrig.FedrigError, match="broadcast changes round_number, which local_problem uses"):
        run("simulator", "Mine")


def test_a_copy_of_the_algorithm_has_its_own_state(run):
    """The search for the critical deadline makes one for each trial."""
    request = run.request("out", "Momentum")
    federation = request.federation(request.experiment(), networked=False)
    model, twin = federation.initial_model, copy.deepcopy(federation.algorithm)
    twin.combine(model.parameters.double(), [(1, fedrig.Reply(model))], 1)
    assert "velocity" in twin.server_state and "velocity" not in federation.algorithm.server_state
