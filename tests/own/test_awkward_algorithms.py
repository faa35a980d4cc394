"""A user's algorithm gives the same result in the simulator and through a worker's code."""

import math

import pytest
import torch
from pytest import approx

import fedrig
from tests.own.both_fleets import FLEETS, Runner
from tests.runs import summary_of

QUANTISED, SPARSE = "compression.kind=quantised", "compression.kind=sparse"


@pytest.fixture
def run(tmp_path):
    return Runner(tmp_path, "awkward_algorithms.py")


@pytest.fixture
def on_both(run):
    return run.on_both


@pytest.mark.parametrize(
    ("algorithm", "control", "task", "settings"),
    [
        ("PersonalInPlace", "Personal", "stacked", ()),
        ("PersonalInPlace", "Personal", "buffers", (SPARSE,)),
        ("SpoilsWhatItGets", "fedavg", "stacked", ()),
        ("SpoilsWhatItGets", "fedavg", "buffers", (QUANTISED,)),
        ("Converts", "fedavg", "stacked", ()),
        ("Converts", "fedavg", "buffers", ()),
        ("RequiresGrad", "fedavg", "stacked", ()),
        ("Strided", "fedavg", "stacked", ()),
        ("OddNames", "fedavg", "buffers", ()),
        ("MeasuresLoss", "fedavg", "negative", ()),
    ],
)
def test_it_gives_the_model_of_its_tidy_twin(run, on_both, algorithm, control, task, settings):
    result = on_both(algorithm, *settings, task=task)
    assert {outcome for _, _, outcome, _ in result.verdicts} == {"accepted"}
    expected = run("simulator", control, *settings, task=task)
    torch.testing.assert_close(result.weights, expected.weights, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    ("algorithm", "expected"),
    [
        ("CountsInPlace", [{"count": 1}, {}, {"count": 2}, {"count": 3}]),
        ("SharesTensors", [{"sum": 2}, {"sum": 4}, {"sum": 8}, {"sum": 16}]),
        ("CountsBroadcasts", [{"calls": calls, "gap": 0} for calls in (1, 2, 3, 4)]),
        ("KeepsStateNowAndThen", [{"had": 0}, {"had": 0}, {"had": 4}, {"had": 0}]),
    ],
)
def test_state_is_what_the_accepted_updates_left(on_both, algorithm, expected):
    assert on_both(algorithm).diagnostics == expected


def test_any_single_number_is_a_diagnostic(on_both, tmp_path):
    numbers = {"int": 4, "bool": 1, "numpy": 0.5, "7": 7, "tensor": 1, "nan": math.nan, "inf": math.nan}
    expected = [approx(numbers | {'é "a/b"\n': number}, nan_ok=True) for number in (1, 2, 3, 4)]
    assert on_both("Diagnoses").diagnostics == expected
    assert fedrig.load_run(tmp_path / "Diagnoses-worker").rounds["diagnostics.nan"].isna().all()


def test_buffers_are_averaged_although_combine_reads_no_reply(on_both):
    assert on_both("ReadsNoReply", task="buffers").weights["1.num_batches_tracked"] == 4 * 2


@pytest.mark.parametrize("algorithm", ["Noisy", "NoisyWithOwnGenerators", "NoisyWithSharedGenerators"])
def test_each_device_draws_its_own_numbers_in_each_round(on_both, algorithm):
    result = on_both(algorithm, task="buffers")
    assert len({draw for each in result.diagnostics for draw in each.values()}) == 16


@pytest.mark.parametrize(
    ("algorithm", "settings", "words"),
    [
        ("UndeclaredVector", (), "reply_vectors = ()"),
        ("ShortModel", (), "should have the shape"),
        ("ShortModel", (QUANTISED,), "should have the shape"),
        ("NoBuffers", (), "the model's buffers"),
        ("NoModel", (), "should carry a model"),
    ],
)
def test_a_reply_of_another_form_is_rejected_with_one_warning(on_both, algorithm, settings, words):
    result = on_both(algorithm, *settings, task="buffers")
    assert (result.causes(1), result.causes(2)) == ({None}, {"wrong_shape"})
    assert [words in text for text in result.warnings] == [True]


def test_qfedavg_rejects_a_negative_loss_and_says_so(on_both):
    result = on_both("qfedavg", task="negative")
    assert result.causes(1) == {"negative_loss"}
    assert ["loss is below zero" in text for text in result.warnings] == [True]


@pytest.mark.parametrize("fleet", FLEETS)
@pytest.mark.parametrize(
    ("algorithm", "words"),
    [
        ("ReadsServerState", r"mine.py, line \d+: .*server_state exists only on the server"),
        ("DiagnosesOnDevice", "self.diagnostics exists only on the server"),
        ("KeepsUndeclaredState", "needs state_vectors = 1"),
        ("StartsWithoutBuffers", "start should have the model's buffers"),
        ("KeepsNumberOnServer", "server_state should hold tensors only"),
    ],
)
def test_what_would_differ_between_fleets_ends_the_run(run, tmp_path, fleet, algorithm, words):
    with pytest.raises(fedrig.FedrigError, match=words):
        run(fleet, algorithm, task="buffers")
    summary = summary_of(tmp_path / f"{algorithm}-{fleet}")
    assert (summary["status"], summary["rounds_succeeded"]) == ("failed", 1)


@pytest.mark.parametrize(
    ("task", "settings", "causes"),
    [
        ("stacked", (), set()),
        ("buffers", (QUANTISED,), set()),
        ("negative", (SPARSE,), set()),
        ("buffers", (SPARSE, "corruption.share=0.25", "corruption.kind=not_finite"), {"not_finite"}),
    ],
)
def test_fedbuff_screens_and_combines_alike(on_both, task, settings, causes):
    result = on_both("fedbuff", "algorithm.buffer=2", *settings, task=task)
    assert {cause for _, _, outcome, cause in result.verdicts if outcome == "rejected"} == causes
    assert max(each["mean_staleness"] for each in result.diagnostics) > 0


@pytest.mark.parametrize("algorithm", ["fedpd", "fedpd_faithful"])
def test_an_eta_whose_inverse_overflows_is_refused(run, algorithm):
    with pytest.raises(fedrig.InputError, match=r"algorithm\.eta = 1e-300 is too small"):
        run("simulator", algorithm, "algorithm.eta=1e-300")
