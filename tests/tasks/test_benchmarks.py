"""The figures are those of Tables 1 and 5 of Abdelmoniem et al., and of FLASH's rules."""

import numpy as np
import pytest
import torch
from pytest import approx

from fedrig_core.learning.weights import Layout
from fedrig_core.loading.files import load_experiment
from fedrig_core.tasks import TASKS
from fedrig_core.tasks.reddit import PADDING, REDDIT, UNKNOWN, VOCABULARY
from tests.rounds.rig import Rig

# Model bytes, devices, selection count, deadline, most samples, learning rate.
TABLE_1 = {
    "femnist": (26_414_840, 3400, 100, 60, 340, 0.01),
    "celeba": (124_808, 9343, 100, 15, 30, 0.01),
    "reddit": (24_722_496, 813, 100, 27, 50, 0.5),
    "shakespeare": (3_271_488, 1129, 50, 142, 50, 0.8),
}
# The mean and standard deviation of an owner's samples.
TABLE_5 = {
    "femnist": (220.21, 85.04),
    "celeba": (21.44, 7.63),
    "reddit": (20.03, 36.07),
    "shakespeare": (3743.28, 6212.26),
}
# From 200,000 clients drawn under FLASH's rules, in a calculation that shares nothing with fedrig.
ON_TIME = {"femnist": 0.81, "celeba": 0.85, "reddit": 0.80, "shakespeare": 0.67, "synthetic": 0.82}


@pytest.mark.parametrize("name", TABLE_1)
def test_a_preset_runs_without_data_and_is_table_1s(tmp_path, monkeypatch, name):
    monkeypatch.setenv("FEDRIG_DATA", str(tmp_path / "data"))
    run = Rig(tmp_path).run("fleet.timing_only=true", "rounds=3", source=name)
    arrived = [task for task in run.tasks if task.stopped_in is None]
    (model_bytes,) = {size for task in arrived for size in (task.downloaded_bytes, task.uploaded_bytes)}
    preset = load_experiment(name)
    rules = preset.data.devices, preset.select, preset.round.deadline_s
    assert (model_bytes, *rules, preset.training.max_samples, preset.training.learning_rate) == TABLE_1[name]
    assert not run.summary["step_time_is_estimate"]
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize("name", ON_TIME)
def test_as_many_devices_are_on_time_in_dh_as_under_flashs_rules(tmp_path, name):
    run = Rig(tmp_path).run("fleet.timing_only=true", "population.scenario=DH", "rounds=100", source=name)
    on_time = np.mean([task.outcome in ("accepted", "discarded") for task in run.tasks])
    assert on_time == approx(ON_TIME[name], abs=0.03)


@pytest.mark.parametrize("name", TABLE_5)
def test_sample_counts_without_data_follow_table_5(name):
    task, (mean, sd) = TASKS[name], TABLE_5[name]
    sizes = task.census.size_at((np.arange(task.census.owners) + 0.5) / task.census.owners).round()
    assert (sizes.mean(), sizes.std()) == (approx(mean, rel=0.02), approx(sd, rel=0.1))
    natural, iid = (
        task.train_counts(load_experiment(name, [f"data.partition={each}"])) for each in ("natural", "iid")
    )
    assert natural.mean() == approx(mean * task.census.train_percent / 100, rel=0.04)
    assert natural.min() >= 1 and abs(np.corrcoef(natural, np.arange(len(natural)))[0, 1]) < 0.1
    assert (iid.sum(), len(iid)) == (natural.sum(), len(natural)) and np.ptp(iid) <= 1


@pytest.mark.parametrize(("model", "parameters"), [("none", 1_663_370), ("logistic", 7850), ("mlp", 199_210)])
def test_mnists_models_are_mcmahans(model, parameters):
    module = TASKS["mnist"].build_model(load_experiment("mnist", [f"model={model}"]))
    assert len(Layout(module).read(module).parameters) == parameters
    assert module(torch.zeros(3, 28, 28)).shape == (3, 10)


def test_reddit_scores_words_but_never_padding_or_the_unknown_word():
    targets = torch.full((2, 20), PADDING, dtype=torch.int16)
    targets[0, :3], targets[1, :2] = torch.tensor([5, UNKNOWN, 7]), torch.tensor([8, 9])
    logits = torch.zeros(5, VOCABULARY).index_put(
        (torch.arange(5), torch.tensor([5, 1, 0, 8, 9])), torch.ones(5)
    )
    assert REDDIT.objective.correct(logits, targets).tolist() == [1, 2]
    assert REDDIT.objective.predictions(targets).tolist() == [3, 2]
    assert float(REDDIT.objective.loss(logits, targets)) == approx(np.log(VOCABULARY - 1 + np.e) - 4 / 5)


@torch.no_grad()
def test_reddits_model_sees_only_the_earlier_words_of_a_piece():
    module = REDDIT.build_model(load_experiment("reddit"))
    comments = torch.arange(60).reshape(2, 30)
    comments[0, 13:], comments[1, 4:] = PADDING, PADDING
    pieces = comments[0, :10], comments[0, 10:20], comments[1, :10]
    alone = torch.cat([module(piece.where(piece >= 0, 99)[None])[: sum(piece >= 0)] for piece in pieces])
    torch.testing.assert_close(module(comments), alone)
