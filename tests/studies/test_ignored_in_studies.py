"""A sweep says once which keys and factors have no effect, and which step times to doubt."""

import pytest
from typer.testing import CliRunner

from fedrig.cli import app
from fedrig.studies.definition import load_study
from fedrig.studies.design import lay_out

HEAD = 'experiments = "demo"\nscenarios = ["H"]\nseeds = [1, 2]\nset.model = "logistic"\nset.rounds = 1\n'


@pytest.fixture
def said(tmp_path):
    def dry_run(text):
        (tmp_path / "study.toml").write_text(HEAD + text)
        done = CliRunner().invoke(app, ["sweep", str(tmp_path / "study.toml"), "--dry-run"])
        assert done.exit_code == 0, done.output
        return done.output.splitlines()[:-1]

    return dry_run


def test_a_factor_and_a_key_without_effect_get_one_warning_each(said):
    assert said(
        "set.data.shards_per_device = 5\n[factors]\nalgorithm.mu = [0.1, 1, 5]\ntraining.epochs = [2]"
    ) == [
        'Warning: On demo, data.shards_per_device has no effect: it is for data.partition = "shards".',
        "Warning: On demo, the factor algorithm.mu has no effect: it is for fedprox, and the "
        "algorithm is FedAvg.",
    ]


def test_a_key_that_some_runs_use_is_quiet(said):
    assert said('set.algorithm.mu = 5\n[factors]\nalgorithm.name = ["fedavg", "fedprox"]') == []


def test_a_level_that_sets_another_algorithms_key_gets_a_warning(said):
    levels = 'a = { algorithm.name = "fedprox", algorithm.mu = 1 }\n'
    levels += 'b = { algorithm.name = "fedmed", algorithm.mu = 2 }'
    assert said(f"[factors.method.levels]\n{levels}") == [
        "Warning: On demo, algorithm.mu has no effect: it is for fedprox, and the algorithm is FedMed."
    ]


def test_a_grid_says_in_how_many_runs_a_factor_changes_nothing(said):
    assert said(
        'design = "grid"\n[factors]\nalgorithm.name = ["fedavg", "fedprox"]\nalgorithm.mu = [1, 5]'
    ) == [
        "On demo, the factor algorithm.mu changes nothing in 4 of its 8 runs. In the first of them, "
        "it is for fedprox, and the algorithm is FedAvg."
    ]


@pytest.mark.parametrize(
    "name",
    [
        "paper1",
        "paper1-importances",
        "paper2-waiting",
        "remedies",
        "remedies-tuning",
        "secure-churn",
        "privacy",
        "privacy-tuning",
    ],
)
def test_shipped_studies_get_no_warning(name):
    assert lay_out(load_study(name, quick=True)).warnings == set()


def test_a_sweep_says_once_that_a_model_is_unlike_the_measured_ones(data_root, tmp_path):
    (tmp_path / "study.toml").write_text(HEAD + "set.population.mix = { pi4 = 1 }")
    done = CliRunner().invoke(app, ["sweep", str(tmp_path / "study.toml"), "--out", str(tmp_path / "out")])
    assert done.exit_code == 0, done.output
    assert " ".join(done.output.split()).count("this model is unlike any") == 1
    assert "Warning: In 2 of " in done.output
