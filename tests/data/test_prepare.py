"""`fedrig data prepare`. Most tests stand small files in for MNIST's, and their checksums for its own."""

import gzip
import hashlib
import struct

import numpy as np
import pytest

from fedrig.data import mnist, prepare, prepare_on_request
from fedrig_core.data.prepared import Prepared, Samples, data_root, open_prepared, preparing, save_prepared
from fedrig_core.errors import InputError
from fedrig_core.loading.files import load_experiment
from fedrig_core.tasks import TASKS
from tests.data.formats import write_files
from tests.data.mirror import serving

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 28, 28), dtype=np.uint8)
FILES = {
    "train-images-idx3-ubyte": struct.pack(">4i", 2051, 3, 28, 28) + IMAGES[:3].tobytes(),
    "train-labels-idx1-ubyte": struct.pack(">2i", 2049, 3) + bytes([5, 0, 4]),
    "t10k-images-idx3-ubyte": struct.pack(">4i", 2051, 2, 28, 28) + IMAGES[3:].tobytes(),
    "t10k-labels-idx1-ubyte": struct.pack(">2i", 2049, 2) + bytes([7, 2]),
}
PACKED = {f"{name}.gz": gzip.compress(content) for name, content in FILES.items()}
LAST = "t10k-labels-idx1-ubyte.gz"


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDRIG_DATA", str(tmp_path / "data"))
    monkeypatch.setattr(mnist, "MIRRORS", ())
    return tmp_path / "data"


@pytest.fixture
def small(root, monkeypatch):
    sums = {
        name: tuple(hashlib.md5(each).hexdigest() for each in (PACKED[f"{name}.gz"], content))
        for name, content in FILES.items()
    }
    monkeypatch.setattr(mnist, "MD5S", sums)
    return root


@pytest.fixture
def mirror():
    with serving(PACKED) as server:
        yield server


def assert_is_the_small_mnist(folder):
    data = open_prepared(folder)
    assert (data.train.y.tolist(), data.test.y.tolist()) == ([5, 0, 4], [7, 2])
    assert (np.concatenate([data.train.x, data.test.x]) == IMAGES).all()


FORMS = {
    "as published": PACKED,
    "unpacked": FILES,
    "with a dot": {name.replace("-idx", ".idx"): content for name, content in FILES.items()},
    "each in a folder": {f"{name}/{name}": content for name, content in FILES.items()},
    "unpacked under the old name": {f"{name}.gz": content for name, content in FILES.items()},
    "beside Fashion-MNIST": {f"MNIST/raw/{name}": content for name, content in PACKED.items()}
    | {f"FashionMNIST/raw/{name}": gzip.compress(b"other") for name in PACKED},
}


@pytest.mark.parametrize("form", FORMS)
def test_mnist_from_a_folder(small, tmp_path, form):
    assert_is_the_small_mnist(
        prepare_on_request("mnist", source=write_files(tmp_path / "files", FORMS[form]))
    )


@pytest.mark.parametrize(
    ("content", "told"),
    [(None, "has no"), (PACKED[LAST][:-5], "cannot be read"), (b"", "checksum"), (b"<html>", "checksum")],
)
def test_a_bad_file_in_the_folder_is_named(small, tmp_path, content, told):
    files = {name: each for name, each in (PACKED | {LAST: content}).items() if each is not None}
    with pytest.raises(InputError, match=told) as raised:
        prepare_on_request("mnist", source=write_files(tmp_path / "files", files))
    assert LAST in str(raised.value)
    assert not small.exists()


def test_prepared_mnist_no_longer_needs_its_folder(small, tmp_path):
    prepare_on_request("mnist", source=write_files(tmp_path / "files", FILES))
    assert_is_the_small_mnist(prepare_on_request("mnist", source=tmp_path / "deleted since"))


def test_mnist_is_downloaded_once(small, mirror):
    assert_is_the_small_mnist(prepare("mnist"))
    prepare("mnist")
    assert mirror.asked == list(PACKED)


@pytest.mark.parametrize(("fault", "told"), [("missing", "404"), ("damaged", "MD5"), ("cut off", "closed")])
def test_a_failed_download_keeps_the_whole_files_and_goes_on_from_them(small, mirror, fault, told):
    if fault == "missing":
        del mirror.files[LAST]
    elif fault == "damaged":
        mirror.files[LAST] = PACKED[LAST][:-1] + b"?"
    else:
        mirror.cuts[LAST] = [0]
    with pytest.raises(InputError, match=f"Cannot download {LAST}.*{told}.*--from FOLDER"):
        prepare("mnist")
    assert {path.name for path in small.rglob("*.gz")} == {*PACKED} - {LAST}
    assert [path.name for path in small.iterdir()] == ["downloads"]
    mirror.files, mirror.asked = PACKED, []
    assert_is_the_small_mnist(prepare("mnist"))
    assert mirror.asked == [LAST]


def test_a_damaged_earlier_download_is_fetched_again(small, mirror):
    write_files(small / "downloads", PACKED | {LAST: b"half"})
    assert_is_the_small_mnist(prepare("mnist"))
    assert mirror.asked == [LAST]


@pytest.mark.parametrize("address", ["mirror", "http://127.0.0.1:port"])
def test_a_malformed_mirror_address_is_named(small, monkeypatch, address):
    monkeypatch.setenv("FEDRIG_MNIST_URL", address)
    with pytest.raises(InputError, match=f"Cannot download .*{address}"):
        prepare("mnist")


@pytest.mark.parametrize("task", ["mnist", "digits"])
def test_a_data_folder_that_cannot_be_written(small, mirror, task):
    small.write_text("a file")
    with pytest.raises(InputError, match=r"Cannot write .* Set FEDRIG_DATA"):
        prepare(task)
    assert not mirror.asked


def test_the_users_own_folder_is_never_replaced(small, tmp_path):
    write_files(small / "mnist", PACKED)
    with pytest.raises(InputError, match="is in the way"):
        prepare_on_request("mnist", source=small / "mnist")
    assert {path.name for path in small.rglob("*")} == {"mnist", *PACKED}


def test_an_interrupted_preparation_leaves_nothing(root):
    with pytest.raises(KeyboardInterrupt), preparing(root / "mnist") as draft:
        (draft / "train_x.npy").write_bytes(b"half")
        raise KeyboardInterrupt
    assert not list(root.iterdir())


def test_of_two_preparations_at_once_the_first_to_finish_stands(root):
    samples = Samples(np.zeros(2), np.array([3, 4]))
    with preparing(root / "mnist"):
        save_prepared(root / "mnist", Prepared(samples, samples))
    assert open_prepared(root / "mnist").test.y.tolist() == [3, 4]
    assert list(root.iterdir()) == [root / "mnist"]


@pytest.mark.parametrize(("name", "size"), [("train_x.npy", 500), ("test_y.npy", 0), ("dataset.json", 3)])
def test_damaged_prepared_data_is_not_called_ready(small, tmp_path, name, size):
    path = prepare_on_request("mnist", source=write_files(tmp_path / "files", FILES)) / name
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(InputError, match=r"is damaged .* Delete it"):
        prepare("mnist")


def test_mistaken_requests(root, tmp_path):
    with pytest.raises(InputError, match="Did you mean 'mnist'"):
        prepare("MNIST")
    with pytest.raises(InputError, match="--from is not needed for digits"):
        prepare_on_request("digits", source=tmp_path)
    with pytest.raises(InputError, match="not a folder"):
        prepare_on_request("mnist", source=tmp_path / "mnist.zip")


def test_a_tilde_in_the_data_folder_is_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("FEDRIG_DATA", "~/data")
    assert data_root() == tmp_path / "data"


def assert_timing_only_runs_get_the_real_counts(task, folder):
    for partition in ("iid", "shards", "dirichlet"):
        experiment = load_experiment("mnist", [f"task={task}", f"data.partition={partition}"])
        real = TASKS[task].load_data(experiment, folder).train.counts
        assert TASKS[task].train_counts(experiment).tolist() == real.tolist()


def test_the_digits(root):
    data = open_prepared(prepare("digits"))
    assert (data.train.x.shape, data.test.x.shape) == ((1433, 28, 28), (364, 28, 28))
    assert (data.train.x.dtype, data.train.x.max(), data.train.x[:, :4].max()) == (np.uint8, 255, 0)
    assert_timing_only_runs_get_the_real_counts("digits", root)


def test_the_real_mnist(root, shared_data, mirror):
    mirror.files = {name: (shared_data / "mnist" / name).read_bytes() for name in PACKED}
    data = open_prepared(prepare("mnist"))
    assert (data.train.y[:5].tolist(), data.test.y[:5].tolist()) == ([5, 0, 4, 1, 9], [7, 2, 1, 0, 4])
    assert (len(data.train.x), len(data.test.x)) == (60_000, 10_000)
    assert data.train.x.mean() / 255 == pytest.approx(0.1307, abs=1e-4)
    assert_timing_only_runs_get_the_real_counts("mnist", root)
    mnist.prepare_mnist(root / "again", shared_data / "mnist")
    assert (open_prepared(root / "again").test.x == data.test.x).all()
