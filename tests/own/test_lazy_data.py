"""A lazily read Dataset is augmented afresh in each epoch, and alike on every fleet and after a resume."""

import os

import numpy as np
import pytest
import torch

from fedrig.boards.kit import pack
from fedrig.launch.common import Request
from fedrig_client.board.kit import open_kit
from fedrig_core.errors import InputError
from fedrig_core.learning.training import Job, LocalProblem, Trainer
from fedrig_core.user_code.lookup import data_manifest_of
from tests.own.both_fleets import FLEETS
from tests.own.noisy_task import noisy_task
from tests.runs import interrupt_after, simulate_with, summary_of


@pytest.fixture
def request_for(tmp_path):
    (home := tmp_path / "mine").mkdir()
    for name, numbers in {"a": range(10), "b": range(10, 25), "c": range(25, 35)}.items():
        (home / f"{name}.txt").write_text(" ".join(map(str, numbers)))

    def request_for(*settings, out="run", resume=False, **task):
        (home / "task.py").write_text(noisy_task(**task))
        (home / "experiment.toml").write_text(
            'task = "task.py"\nrounds = 3\nfleet.gpu = false\ntraining = { epochs = 2, batch_size = 3 }'
        )
        return Request(str(home / "experiment.toml"), settings, tmp_path / out, resume=resume)

    return request_for


def federation_of(request, networked=False):
    return request.federation(request.experiment(), networked)


def draws_seen(federation, round_number, shard=None):
    """Returns the three draws of each sample that the first device trains on, by epoch and number."""
    module, seen = federation.task.build_model(federation.experiment), []
    module[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][:, :4]))
    trainer = Trainer(module, federation.experiment, federation.task.objective)
    shard = shard or federation.data.train.shard(0)
    trainer.train(LocalProblem(federation.initial_model), shard, Job(0, round_number, steps=6))
    epochs = torch.cat(seen).view(2, 8, 4)
    return torch.stack([epoch[epoch[:, 0].argsort(), 1:] for epoch in epochs])


def test_every_generator_draws_afresh_for_each_sample_epoch_round_and_seed(request_for):
    federation = federation_of(request_for())
    first = draws_seen(federation, 1)
    others = draws_seen(federation, 2), draws_seen(federation_of(request_for("seed=7")), 1)
    assert len(torch.cat([first, *others]).unique()) == 3 * 2 * 8 * 3
    assert draws_seen(federation, 1).equal(first)
    test = federation.data.test
    assert test.take(slice(0, 4))[0][2:].equal(test.take(np.array([2, 3]))[0])


def test_without_lazy_a_dataset_is_still_read_once(request_for):
    first, second = draws_seen(federation_of(request_for(lazy=False)), 1)
    assert first.equal(second)


def test_only_an_index_is_stored_and_labels_can_be_dealt(request_for):
    shards = "data.devices=2", "data.partition=shards", "data.shards_per_device=1"
    federation = federation_of(request_for(*shards, data="Noisy(Path.cwd() / 'b.txt')"))
    assert data_manifest_of(federation.experiment).size_bytes < 4000  # which one sample takes
    labels = [federation.data.train.shard(device).batch(np.arange(6))[1] for device in range(2)]
    counts = federation.data.train.label_counts(2).tolist()
    assert [each.bincount(minlength=2).tolist() for each in labels] == counts
    assert 0 in (*counts[0], *counts[1])


def test_both_fleets_one_core_and_a_resumed_run_end_alike(request_for, tmp_path):
    assert simulate_with(request_for(out="resumed"), [interrupt_after(1)]) == 130
    assert FLEETS["simulator"](request_for(out="resumed", resume=True)) == 0
    assert FLEETS["simulator"](request_for("fleet.cores=1", out="one")) == 0
    for fleet, run in FLEETS.items():
        assert run(request_for(out=fleet)) == 0
    summaries = [summary_of(tmp_path / name) for name in ("resumed", "one", *FLEETS)]
    assert summaries[0]["resumes"] == 1
    assert len({(each["model_sha256"], each["loss"]) for each in summaries}) == 1


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"data": "Noisy(Path('a.txt'))"}, "another working folder"),
        ({"item": "x + self.own.random(), 0"}, "different samples for the same index and seed"),
        ({"item": "x[: 5 + index], 0"}, "at index 1 gives samples that differ in shape"),
        ({"data": "(torch.zeros(9, 1000), torch.zeros(9).long())"}, "is not possible for a tuple"),
    ],
)
def test_a_dataset_that_would_not_repeat_is_refused(request_for, change, words):
    with pytest.raises(InputError, match=words):
        request_for(**change).experiment()


@pytest.mark.parametrize(("text", "words"), [("1 2 3 9", "other samples"), ("1 2 3", "other numbers of")])
def test_a_runs_copy_notices_that_files_outside_it_have_changed(request_for, tmp_path, text, words):
    (outside := tmp_path / "outside.txt").write_text("1 2 3 4")
    assert FLEETS["simulator"](request_for("data.devices=1", data=f"Noisy(Path({str(outside)!r}))")) == 0
    outside.write_text(text)
    with pytest.raises(InputError, match=words):
        Request(str(tmp_path / "run" / "experiment.toml")).experiment()


def opened(federation, name, home, own_data=None):
    pack(federation.experiment, name, home / "kit", own_data and str(own_data))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDRIG_DATA", os.environ["FEDRIG_DATA"])  # a board has its own
        return open_kit(home)


def test_a_board_augments_its_share_as_the_simulator_does(request_for, tmp_path):
    federation = federation_of(request_for("fleet.boards=a", "fleet.speed=1"), networked=True)
    kit = opened(federation, "a", tmp_path / "board")
    assert draws_seen(federation, 1, kit.shard).equal(draws_seen(federation, 1))


@pytest.mark.parametrize("lazy", [False, True])
def test_a_board_reads_dicts_of_its_own(request_for, tmp_path, lazy):
    request = request_for("fleet.boards=shed", "fleet.speed=1", item="dict(x=x, label=1)", lazy=lazy)
    (own := tmp_path / "own").mkdir()
    (own / "shed.txt").write_text("70 70 70 70 70")
    kit, seen = opened(federation_of(request, networked=True), "shed", tmp_path / "board", own), []
    kit.module[0].register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    for bits in (1, 2):
        kit.module(kit.shard.batch(np.arange(4), bits)[0])
    assert (seen[0][:, 0].tolist(), len(kit.test.y)) == ([7] * 4, 1)
    assert seen[0].equal(seen[1]) != lazy
