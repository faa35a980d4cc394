"""Reading CIFAR-10 in each form that it is published in. No test can reach a real address."""

import hashlib
import os
import pickle
import struct

import numpy as np
import pytest

from fedrig.data import cifar10, describe, prepare, prepare_on_request
from fedrig.data.download import Checksum
from fedrig_core.data.prepared import open_prepared
from fedrig_core.errors import InputError
from fedrig_core.loading.files import load_experiment
from fedrig_core.tasks.cifar10 import CIFAR10, CLASSES
from tests.data.formats import archive, parquet_bytes, picture, write_files
from tests.data.mirror import serving

IMAGES = np.random.default_rng(0).integers(0, 256, (60, 32, 32, 3), dtype=np.uint8)
LABELS = [number % 10 for number in range(60)]
ROWS = np.array([[*image[..., 0].flat, *image[..., 1].flat, *image[..., 2].flat] for image in IMAGES])
BATCHES = {f"data_batch_{number + 1}": slice(10 * number, 10 * number + 10) for number in range(5)}
BATCHES["test_batch"] = slice(50, 60)
SPLITS = {"train": slice(50), "test": slice(50, 60)}


@pytest.fixture(autouse=True)
def mirror(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDRIG_DATA", str(tmp_path / "data"))
    with serving({}) as server:
        yield server


def binary():
    records = np.column_stack([LABELS, ROWS]).astype(np.uint8)
    return {f"cifar-10-batches-bin/{name}.bin": records[rows].tobytes() for name, rows in BATCHES.items()}


def python_2_pickle(rows, order):
    """Writes the opcodes as Python 2 did, whose strings Python 3 cannot write."""
    pixels = ROWS[rows].tobytes(order)
    dtype = b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    state = b"(K\x01K\x0aM\x00\x0c\x86" + dtype + (b"\x88" if order == "F" else b"\x89")
    state += b"T" + struct.pack("<I", len(pixels)) + pixels + b"tb"
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R" + state
    labels = b"](" + b"".join(b"K" + bytes([label]) for label in LABELS[rows]) + b"e"
    return b"\x80\x02}(U\x04data" + array + b"U\x06labels" + labels + b"u."


def python(order="C"):
    return {f"cifar-10-batches-py/{name}": python_2_pickle(rows, order) for name, rows in BATCHES.items()}


def tables():
    return {
        f"plain_text/{split}-00000-of-00001.parquet": parquet_bytes(
            img=[picture(image) for image in IMAGES[rows]], label=LABELS[rows]
        )
        for split, rows in SPLITS.items()
    }


def pictures():
    return {
        f"{split}/{CLASSES[LABELS[row]]}/{row}.png": picture(IMAGES[row])["bytes"]
        for split, rows in SPLITS.items()
        for row in range(60)[rows]
    }


def assert_is_the_data(folder):
    data = open_prepared(folder)
    for split, rows in SPLITS.items():
        found = getattr(data, split)
        expected = sorted(zip(LABELS[rows], map(bytes, IMAGES[rows]), strict=True))
        assert sorted(zip(found.y.tolist(), map(bytes, found.x), strict=True)) == expected


@pytest.mark.filterwarnings("ignore")  # NumPy's, of the old module name
@pytest.mark.parametrize("order", "CF")
def test_the_made_up_pickles_are_what_numpy_reads(order):
    batch = pickle.loads(python_2_pickle(slice(10), order), encoding="bytes")
    assert np.array_equal(batch[b"data"], ROWS[:10]) and batch[b"labels"] == LABELS[:10]


@pytest.mark.parametrize("form", [binary, python, lambda: python("F"), tables, pictures])
def test_each_form_gives_the_same_samples_packed_or_not(tmp_path, form):
    files = form() | {"readme.html": b"<p>", "__MACOSX/train/cat/._1.png": b"junk"}
    sources = [write_files(tmp_path / "unpacked", files)]
    for name, kind in (("a.tar.gz", "gz"), ("b.zip", "zip"), ("c.tar", ""), ("d.tar (1).gz", "gz")):
        sources.append(write_files(tmp_path, {name: archive(dict(reversed(files.items())), kind)}) / name)
    digests = set()
    for source in sources:
        assert_is_the_data(folder := prepare_on_request("cifar10", source=source))
        digests.add(CIFAR10.data_sha256(10, folder.parent))
    assert len(digests) == 1


def test_torchvisions_folder_holds_the_archive_and_its_files(tmp_path, capsys):
    files = python() | {"cifar-10-python.tar.gz": archive(python(), "gz")}
    assert_is_the_data(prepare_on_request("cifar10", source=write_files(tmp_path / "root", files)))
    assert "and not 'cifar-10-python.tar.gz'" in capsys.readouterr().err


def test_the_download_is_checked_and_a_part_of_the_data_is_called_so(mirror, monkeypatch):
    mirror.files[cifar10.FILE] = content = archive(binary(), "gz")
    with pytest.raises(InputError, match=r"damaged \(its SHA256.*prepare cifar10 --from"):
        prepare("cifar10")
    monkeypatch.setattr(cifar10, "CHECKSUM", Checksum("sha256", hashlib.sha256(content).hexdigest()))
    assert_is_the_data(folder := prepare("cifar10"))
    assert "50 training and 10 test images. CIFAR-10 has 50,000" in describe("cifar10", folder)[0]


def test_a_pickle_runs_no_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    files = python() | {"cifar-10-batches-py/test_batch": pickle.dumps(MakesAFolder())}
    with pytest.raises(InputError, match=r"test_batch: it would run \w+\.mkdir"):
        prepare_on_request("cifar10", source=write_files(tmp_path / "files", files))
    assert not (tmp_path / "made").exists()


def without(files, word):
    return {name: content for name, content in files.items() if word not in name}


FAULTS = {
    "lacks data_batch_3": lambda: without(binary(), "batch_3"),
    "test_batch.bin: it is not a whole number of records": lambda: (
        binary() | {"cifar-10-batches-bin/test_batch.bin": bytes(3074)}
    ),
    "from 0 to 9, not 10": lambda: binary() | {"cifar-10-batches-bin/test_batch.bin": b"\n" * 3073},
    "test_batch: .*truncated": lambda: (
        python() | {"cifar-10-batches-py/test_batch": python_2_pickle(slice(10), "C")[:999]}
    ),
    "Both .* hold such data": lambda: binary() | {f"copy/{name}": each for name, each in binary().items()},
    "the test images have no airplane": lambda: without(tables(), "/test-"),
    "the train images have no cat": lambda: without(pictures(), "train/cat"),
    "its folder should be named one of": lambda: pictures() | {"train/apple/1.png": b""},
    "1.png: the image is not a whole": lambda: pictures() | {"train/cat/1.png": b"<html>"},
    "32×32 pixels, not 28×32": lambda: pictures() | {"test/cat/1.png": picture(IMAGES[0, :, :28])["bytes"]},
    "found no CIFAR-10": lambda: {"cifar-100-python/train": b""},
    "Cannot read .*a.tar.gz as an archive": lambda: {"a.tar.gz": archive(binary(), "gz")[:-500]},
    "cut short": lambda: {"a.tar": archive(pictures(), "")[: 55 * 4096]},
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named_and_the_prepared_data_stays(tmp_path, message):
    folder = prepare_on_request("cifar10", source=write_files(tmp_path / "good", binary()))
    with pytest.raises(InputError, match=message):
        prepare_on_request("cifar10", source=write_files(tmp_path / "bad", FAULTS[message]()))
    assert_is_the_data(folder)
    assert [path.name for path in folder.parent.iterdir()] == ["cifar10"]


def test_the_model_is_niid_benchs():
    module = CIFAR10.build_model(load_experiment("cifar10"))
    layers = (3 * 25 + 1) * 6, (6 * 25 + 1) * 16, 401 * 120, 121 * 84, 85 * 10
    assert sum(each.numel() for each in module.parameters()) == sum(layers) == 62_006
