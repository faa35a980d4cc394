"""Each benchmark learns, in a few hundred steps. docs/findings/workloads.md has longer runs."""

import gzip
from dataclasses import replace

import numpy as np
import pytest
import torch

from fedrig.data import prepare_on_request
from fedrig.data.plays import split_roles
from fedrig_core.data.prepared import open_prepared
from fedrig_core.tasks import TASKS
from fedrig_server.simulator.chain import find_chain
from tests.data import formats
from tests.rounds.rig import Rig

SETTINGS = "population.scenario=U round.min_select=1 evaluate_every=100 fleet.gpu=false"
ADAM = "round.select=1 training.optimizer=adam training.learning_rate"


@pytest.fixture
def learn(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDRIG_DATA", str(tmp_path / "data"))

    def learn(task, source, devices, settings):
        """The accuracy, and that of always answering with the commonest test label."""
        test = open_prepared(prepare_on_request(task, source=source)).test
        labels = test.y[: test.offsets[devices]]
        labels = labels[labels >= 0]
        run = Rig(tmp_path).run(*f"{SETTINGS} data.devices={devices} {settings}".split(), source=task)
        return run.summary["weighted_accuracy"], np.bincount(labels).max() / len(labels)

    return learn


def test_femnist_learns_from_leafs_own_files(learn, shared_data, tmp_path):
    (source := tmp_path / "files").mkdir()
    for path in (shared_data / "femnist" / "leaf").glob("*/all_data_3[12]_*"):
        (source / path.name).write_bytes(path.read_bytes())
    settings = f"{ADAM}=0.001 rounds=2 data.partition=iid training.epochs=4 training.batch_size=20"
    accuracy, baseline = learn("femnist", source, 10, settings)
    assert accuracy > 2 * baseline


def test_femnists_mlp_sees_halved_images_and_learns_in_stacks(learn, shared_data, tmp_path):
    task = TASKS["femnist"].for_model("mlp")
    pixels = torch.full((1, 28, 28), 255, dtype=torch.uint8)
    pixels[0, 2:4, 4:6], pixels[0, 27, 27] = 0, 51  # a black block, and one whose mean is 0.8
    grey = np.ones((1, 14, 14))
    grey[0, 1, 2], grey[0, 13, 13] = 0, 0.8
    assert task.to_inputs(pixels).numpy() == pytest.approx((0.964 - grey) / 0.135, abs=1e-5)
    assert len(find_chain(task.models["mlp"](), task.sample_shape)) == 3

    (source := tmp_path / "files").mkdir()
    for path in (shared_data / "femnist" / "leaf").glob("*/all_data_3[12]_*"):
        (source / path.name).write_bytes(path.read_bytes())
    accuracy, baseline = learn("femnist", source, 10, "model=mlp round.select=5 rounds=40")
    assert accuracy > 4 * baseline


def test_shakespeare_learns_from_the_real_text(learn, shared_data, tmp_path, monkeypatch):
    """Tested on a later passage. To save work, the model reads each window's last four characters."""
    shortened = replace(TASKS["shakespeare"], to_inputs=lambda windows: windows[:, -4:].long())
    monkeypatch.setitem(TASKS, "shakespeare", shortened)
    book = gzip.decompress((shared_data / "shakespeare" / "complete_works_etext100.txt.gz").read_bytes())
    said = split_roles(book.decode())["KING_JOHN_BASTARD"]
    train, test = ({"role": formats.windows(part)} for part in (said[:12_000], said[12_000:14_000]))
    source = formats.leaf_folder(tmp_path / "files", train, test)
    settings = f"{ADAM}=0.005 rounds=1 training.max_samples=none training.batch_size=50"
    accuracy, baseline = learn("shakespeare", source, 1, settings)
    assert accuracy > baseline + 0.04


def test_celeba_learns_from_made_up_faces(learn, tmp_path):
    formats.celeba_folder(tmp_path / "files", [11] * 15)
    accuracy, baseline = learn("celeba", tmp_path / "files", 15, "round.select=2 rounds=15")
    assert baseline < 0.7 and accuracy > 0.85


def test_reddit_learns_from_made_up_comments(learn, tmp_path):
    random = np.random.default_rng(0)
    sayings = [
        "the cat sat on a mat",
        "this is fine",
        "one two three four five six seven eight nine ten more",
    ]
    users = [{name: formats.comments(random.choice(sayings, 20)) for name in "abcd"} for _ in range(2)]
    source = formats.leaf_folder(tmp_path / "files", *users)
    accuracy, baseline = learn(
        "reddit", source, 4, f"{ADAM}=0.003 rounds=1 training.epochs=15 data.partition=iid"
    )
    assert accuracy > 2 * baseline
