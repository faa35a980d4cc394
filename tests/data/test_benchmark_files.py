"""Reading the four benchmarks in each form that they are published in. No test can reach a real address."""

import csv
import gzip
import hashlib
import io
import json
import zipfile
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

from fedrig.commands.data import app
from fedrig.data import celeba, femnist, prepare, prepare_on_request
from fedrig.data.download import Checksum
from fedrig_core.data.prepared import open_prepared
from fedrig_core.errors import InputError
from fedrig_core.loading.files import load_experiment
from fedrig_core.tasks import TASKS
from fedrig_core.tasks.shakespeare import ALPHABET
from tests.data import formats
from tests.data.mirror import serving

IMAGES = np.random.default_rng(0).integers(0, 256, (30, 28, 28), dtype=np.uint8)
WRITERS = [f"f{number % 3}" for number in range(30)]
LABELS = list(range(32, 62))
SPEECH = 'Nay, good my lord, the "tide" is out; and we, who came at dawn, must wait till it is in again. ' * 2
ONE = ([[1.0] * 784], [3])


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDRIG_DATA", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.fixture(autouse=True)
def mirror():
    with serving({}) as server:
        yield server


def held(task, folder):
    """By (owner, split), the inputs and targets that a device is given."""
    names = open_prepared(folder).owner_names
    experiment = load_experiment(task, [f"data.devices={len(names)}", "round.select=1", "round.min_select=1"])
    data = TASKS[task].load_data(experiment, folder.parent)
    return {
        (name, kind): split.shard(device).batch(np.arange(split.counts[device]))
        for device, name in enumerate(data.device_names)
        for kind, split in (("train", data.train), ("test", data.test))
    }


def sizes(samples):
    return {key: len(y) for key, (_, y) in samples.items()}


def femnist_users(rows):
    users = {writer: ([], []) for writer in WRITERS}
    for row in rows:
        users[WRITERS[row]][0].append((IMAGES[row].ravel() / 255).tolist())
        users[WRITERS[row]][1].append(LABELS[row])
    return users


@pytest.mark.parametrize("form", ["download", "parquet", "leaf", "before LEAF's split"])
def test_femnist(tmp_path, mirror, monkeypatch, form):
    table, source = formats.femnist_table(IMAGES, WRITERS, LABELS), tmp_path / "files"
    if form == "download":
        source, mirror.files[femnist.FILE] = None, table
        monkeypatch.setattr(femnist, "CHECKSUM", Checksum("sha256", hashlib.sha256(table).hexdigest()))
    elif form == "parquet":
        (source := tmp_path / femnist.FILE).write_bytes(table)
    else:
        formats.write_leaf(source / "all_data" / "all_data_0.json", femnist_users(range(30)))
    if form == "leaf":
        formats.leaf_folder(source, femnist_users(range(27)), femnist_users(range(27, 30)))
        formats.write_leaf(source / "train" / "all_data_1_train_9.json", {})
        (source / "train" / "._all_data_niid_train_9.json").write_bytes(b"\0\5\26\7")
        twin = source / "test" / "all_data_niid_test_9.json"
        twin.write_bytes(gzip.decompress(twin.with_suffix(".json.gz").read_bytes()))
    samples = held("femnist", prepare_on_request("femnist", source=source))
    assert sizes(samples) == {(name, kind): n for name in WRITERS for kind, n in (("train", 9), ("test", 1))}
    assert sorted(label for _, y in samples.values() for label in y.tolist()) == LABELS
    for (writer, _), (x, y) in samples.items():
        assert {WRITERS[row] for row in y - 32} == {writer}
        assert np.allclose(x, IMAGES[y.numpy() - 32] / 255)


def test_a_femnist_download_that_is_not_the_pinned_file_is_refused(mirror):
    mirror.files[femnist.FILE] = formats.femnist_table(IMAGES, WRITERS, LABELS)
    with pytest.raises(InputError, match=r"SHA256 is .*--from PATH"):
        prepare("femnist")


@pytest.mark.parametrize("form", ["authors", "leaf", "download"])
def test_celeba(tmp_path, mirror, form):
    source = tmp_path / "files"
    rows = formats.celeba_folder(source, [20, 5, 4])
    if form == "leaf":
        mine = {owner: [row for row in rows if row[1] == owner] for owner in (1, 2)}
        users = [
            {
                str(owner): ([row[0] for row in each[part]], [float(row[2]) for row in each[part]])
                for owner, each in mine.items()
            }
            for part in (slice(3), slice(3, None))
        ]
        formats.leaf_folder(source, *users)
    elif form == "download":
        for number, shard in enumerate(celeba.SHARDS):
            names, owners, smiles = zip(*rows[number::25], strict=True)
            images = [{"bytes": (source / "img_align_celeba" / name).read_bytes()} for name in names]
            mirror.files[shard] = formats.parquet_bytes(image=images, celeb_id=owners, Smiling=smiles)
        source, mirror.stated = None, mirror.files
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(celeba, "DISK_BYTES", 0)
        samples = held("celeba", prepare_on_request("celeba", source=source))
    expected = (3, 17, 3, 2) if form == "leaf" else (18, 2, 4, 1)
    keys = [(owner, kind) for owner in "12" for kind in ("train", "test")]
    assert sizes(samples) == dict(zip(keys, expected, strict=True))
    for x, y in samples.values():
        assert x.shape[1:] == (84, 84, 3)
        # A smile's middle lies lower than a frown's.
        assert (x[:, :, 42].sum(2).argmin(1) > 58).tolist() == y.bool().tolist()


@pytest.mark.parametrize(
    ("task", "told"), [("celeba", "11.7 GB.*non-commercial.*prepare celeba"), ("reddit", "drive.google.com")]
)
def test_a_run_says_what_to_fetch_and_downloads_nothing(root, mirror, task, told):
    with pytest.raises(InputError, match=f"(?s){told}.*--from FOLDER.*docker compose run.*timing_only"):
        prepare(task)
    assert not mirror.asked and not root.exists()


def test_celeba_is_not_started_on_a_disk_that_is_too_small(mirror, monkeypatch):
    monkeypatch.setattr(celeba.shutil, "disk_usage", lambda path: SimpleNamespace(free=5e9))
    with pytest.raises(InputError, match=r"needs 21\.0 GB.* 5\.0 GB free"):
        prepare_on_request("celeba")
    assert not mirror.asked


def spelled(x, y):
    return ["".join(ALPHABET[code] for code in [*window, label]) for window, label in zip(x, y, strict=True)]


@pytest.mark.parametrize("form", ["csv", "parquet", "leaf"])
def test_shakespeares_windows_come_back_whole_from_text_that_is_stored_once(tmp_path, form):
    roles = {"A": formats.windows(SPEECH), "007": formats.windows(SPEECH[::-1])}
    rows = [(role, x, y) for role, columns in roles.items() for x, y in zip(*columns, strict=True)]
    if form == "csv":
        with (tmp_path / "shakespeare.csv").open("w", newline="", encoding="utf-8-sig") as file:
            csv.writer(file).writerows([("character_id", "x", "y"), *rows])
    elif form == "parquet":
        columns = dict(zip(("character_id", "x", "y"), zip(*rows, strict=True), strict=True))
        (tmp_path / "0000.parquet").write_bytes(formats.parquet_bytes(**columns))
    else:
        parts = ({role: (x[k::2], y[k::2]) for role, (x, y) in roles.items()} for k in (0, 1))
        formats.leaf_folder(tmp_path, *parts)
    folder = prepare_on_request("shakespeare", source=tmp_path)
    found = Counter(
        (role, text) for (role, _), batch in held("shakespeare", folder).items() for text in spelled(*batch)
    )
    assert found == Counter((role, x + y) for role, x, y in rows)
    assert len(np.load(folder / "text.npy")) <= (4 if form == "leaf" else 2) * len(SPEECH)


def test_the_real_shakespeare_is_split_as_in_table_5(shared_data, mirror):
    book = shared_data / "shakespeare" / "complete_works_etext100.txt.gz"
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("100.txt", gzip.decompress(book.read_bytes()).replace(b"\n", b"\r\n"))
    mirror.files["1994-01-100.zip"] = file.getvalue()
    data = open_prepared(folder := prepare("shakespeare"))
    counts = np.diff(data.train.offsets) + np.diff(data.test.offsets)
    assert (len(counts), counts.sum()) == pytest.approx((1129, 4_226_158), rel=0.001)
    by_leaf = json.loads((shared_data / "shakespeare" / "samples_per_role.json").read_text())
    assert dict(zip(data.owner_names, counts.tolist(), strict=True)) == by_leaf
    assert len(data.train.y) / counts.sum() == pytest.approx(0.8, abs=0.001)
    assert sum(path.stat().st_size for path in folder.iterdir()) < 14 * counts.sum()
    assert (np.load(folder / "text.npy")[data.test.x + 80] == data.test.y).all()


def test_another_edition_of_shakespeare_is_refused(tmp_path, mirror, root):
    text = f"HAMLET\n\nby William Shakespeare\n\nHAMLET.\n{SPEECH}\n".encode()
    (tmp_path / "pg100.txt").write_bytes(text)
    with pytest.raises(InputError, match=r"pg100\.txt is not the whole 1994 edition"):
        prepare_on_request("shakespeare", source=tmp_path / "pg100.txt")
    mirror.files["1994-01-100.zip"] = text
    with pytest.raises(InputError, match=r"not the text that was expected.*--from PATH"):
        prepare("shakespeare")
    assert not list(root.rglob("*.zip"))


@pytest.mark.parametrize("instead_of_the_zip", [{}, {"1994-01-100.zip": b"<html>Moved</html>"}])
def test_without_shakespeares_text_the_table_is_fetched_and_that_is_said(mirror, capsys, instead_of_the_zip):
    rows = [("A", x, y) for x, y in zip(*formats.windows(SPEECH), strict=True)]
    csv.writer(table := io.StringIO()).writerows([("character_id", "x", "y"), *rows])
    mirror.files = {"shakespeare.csv": table.getvalue().encode(), **instead_of_the_zip}
    batches = held("shakespeare", prepare("shakespeare")).values()
    assert sorted(text for batch in batches for text in spelled(*batch)) == sorted(x + y for _, x, y in rows)
    assert mirror.asked == ["1994-01-100.zip", "shakespeare.csv"]
    assert "Falling back to shakespeare.csv" in capsys.readouterr().err


def test_without_either_form_of_shakespeare_both_failures_are_named():
    with pytest.raises(InputError, match=r"shakespeare\.csv: .*404.*1994-01-100\.zip: .*404.*--from PATH"):
        prepare("shakespeare")


def test_reddit(tmp_path, capsys):
    train = {"ann": formats.comments(["b a " * 6, "c " * 1500]), "bob": formats.comments([])}
    test = {"ann": formats.comments(["a new b"]), "bob": formats.comments(["a"])}
    formats.write_leaf(tmp_path / "train_data.json", train)
    formats.write_leaf(tmp_path / "val_data.json", {"ann": formats.comments(["unused"])})
    formats.write_leaf(tmp_path / "test_data.json", test)
    folder = prepare_on_request("reddit", source=tmp_path)
    words = json.loads((folder / "vocabulary.json").read_text())
    assert words == ["<PAD>", "<UNK>", "c", "a", "b", "<BOS>", "<EOS>"]
    samples = held("reddit", folder)
    assert sizes(samples) == {("ann", "train"): 2, ("ann", "test"): 1}
    x, y = ([words[number] for number in each[0] if number >= 0] for each in samples["ann", "test"])
    assert (x, y) == (["<BOS>", "a", "<UNK>", "b"], ["a", "<UNK>", "b", "<EOS>"])
    assert (samples["ann", "train"][1] >= 0).sum(1).tolist() == [13, 1000]
    told = capsys.readouterr().err
    assert "Left out 1 of 2 authors" in told and "Cut 1 of 4 comments" in told


@pytest.mark.parametrize(
    ("task", "user", "told"),
    [
        ("femnist", ([[255] * 784], [3]), "784 numbers from 0 to 1"),
        ("femnist", ([[None] * 784], [3]), "784 numbers from 0 to 1"),
        ("femnist", formats.windows(SPEECH), "784 numbers from 0 to 1"),
        ("femnist", (ONE[0], [62]), "from 0 to 61, not 62"),
        ("femnist", (ONE[0], [1, 2]), "same length"),
        ("shakespeare", ONE, "80 characters"),
        ("shakespeare", (["a" * 80], [""]), "with their spaces"),
        ("shakespeare", (["a" * 80], ["é"]), "'é' is none of"),
        ("reddit", ONE, "lists of 10 tokens"),
    ],
)
def test_a_bad_sample_is_named_and_nothing_is_prepared(tmp_path, root, task, user, told):
    source = formats.leaf_folder(tmp_path / "files", {"someone": user}, {"someone": user})
    with pytest.raises(InputError, match=f"train_9.json, user 'someone': .*{told}"):
        prepare_on_request(task, source=source)
    assert not list(root.iterdir())


TRAIN, TEST = "train/all_data_niid_train_9.json", "test/all_data_niid_test_9.json.gz"
FAULTS = {
    "Cannot read .*train_9.json as LEAF's JSON": lambda at: (at / TRAIN).write_text('{"user_data": {"a": '),
    "Cannot read .*test_9.json.gz": lambda at: (at / TEST).write_bytes((at / TEST).read_bytes()[:-20]),
    "it has no user_data": lambda at: (at / TRAIN).write_text("[1, 2]"),
    "no test data beside it": lambda at: (at / TEST).unlink(),
    "'a' is in both": lambda at: formats.write_leaf(at / "train" / "earlier.json", {"a": ONE}),
    "Both .* hold such data": lambda at: formats.leaf_folder(at / "copy", {"b": ONE}, {"b": ONE}),
    "again with -t sample": lambda at: formats.write_leaf(at / TEST, {"b": ONE}),
    "found no data there": lambda at: [(at / name).unlink() for name in (TRAIN, TEST)],
    "No such file": lambda at: at.rename(at.with_name("elsewhere")),
    "Cannot read .* as Parquet": lambda at: (at / "a.parquet").write_text("version https://git-lfs"),
    "one column 'writer_id'": lambda at: (at / "a.parquet").write_bytes(formats.parquet_bytes(label=[1])),
    "data row 9: a label": lambda at: (at / "a.parquet").write_bytes(
        formats.femnist_table(IMAGES[:9], ["a"] * 9, [1] * 8 + [None])
    ),
    "data row 1: the image is not": lambda at: (at / "a.parquet").write_bytes(
        formats.parquet_bytes(image=[{"bytes": b"\x89PNG"}], writer_id=["a"], character=[1])
    ),
}


@pytest.mark.parametrize("told", FAULTS)
def test_a_bad_source_is_named_and_the_earlier_data_stays(tmp_path, root, told):
    source = formats.leaf_folder(tmp_path / "files", {"a": ONE}, {"a": ONE})
    prepare_on_request("femnist", source=source)
    FAULTS[told](source)
    with pytest.raises(InputError, match=told):
        prepare_on_request("femnist", source=source)
    assert open_prepared(prepare("femnist")).owner_names == ("a",)
    assert list(root.iterdir()) == [root / "femnist"]


def test_from_replaces_the_earlier_data_and_the_command_says_what_is_there(tmp_path, root):
    prepare_on_request("femnist", source=formats.leaf_folder(tmp_path / "old", {"a": ONE}, {"a": ONE}))
    new = formats.leaf_folder(tmp_path / "new", {"b": ONE, "c": ONE}, {"b": ONE})
    assert "Replaced" in CliRunner().invoke(app, ["femnist", "--from", str(new)]).output
    told = CliRunner().invoke(app, ["femnist"]).output
    assert "2 writers and 3 samples" in told and f"made from {new}" in told
    assert list(root.iterdir()) == [root / "femnist"]
    inside = formats.leaf_folder(root / "femnist" / "mine", {"d": ONE}, {"d": ONE})
    with pytest.raises(InputError, match="would be replaced"):
        prepare_on_request("femnist", source=inside)


@pytest.mark.parametrize("partition", ["natural", "iid"])
def test_a_preset_with_more_devices_than_owners_is_told_the_flags(tmp_path, root, partition):
    users = {str(number): ONE for number in range(20)}
    prepare_on_request("femnist", source=formats.leaf_folder(tmp_path / "files", users, users))
    with pytest.raises(
        InputError, match=r"only 20 writers. Add --set data.devices=20 --set round.select=20,"
    ):
        TASKS["femnist"].load_data(load_experiment("femnist", [f"data.partition={partition}"]), root)
