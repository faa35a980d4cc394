"""Reading the activity tasks' recordings, and keeping test windows out of training."""

import hashlib
from itertools import chain, product

import numpy as np
import pytest

from fedrig.data import prepare, prepare_on_request, tug, wisdm
from fedrig.data.download import Checksum
from fedrig_core.data.prepared import open_prepared, open_samples
from fedrig_core.errors import ExperimentError, InputError
from fedrig_core.loading.files import load_experiment
from fedrig_core.loading.resolve import resolve
from fedrig_core.tasks import TASKS
from fedrig_core.tasks.har import WHOLE
from tests.data.formats import archive, write_files
from tests.data.mirror import serving

PEOPLE = range(1600, 1605)
FIRST = "data_1600_accel_watch.txt"


@pytest.fixture(autouse=True)
def mirror(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDRIG_DATA", str(tmp_path / "data"))
    with serving({}) as server:
        yield server


def lines(person, letter, rows=530, step_ms=50, start_s=0):
    """A reading's x is its person, y its time in seconds, and z its activity's character code."""
    times_ms = [1000 * start_s + row * step_ms for row in range(rows)]
    stamps = (90426708196641 + each * 10**6 for each in times_ms)
    return "".join(
        f"{person},{letter},{stamp},{person},{time_ms / 1000},{ord(letter)};\n"
        for stamp, time_ms in zip(stamps, times_ms, strict=True)
    )


def without_timestamps(text):
    return "".join(",".join(np.delete(line.split(","), 2)) for line in text.splitlines(keepends=True))


def wisdm_files():
    files = {"wisdm-dataset/raw/phone/accel/data_1600_accel_phone.txt": b"not read"}
    for person in PEOPLE:
        text = lines(person, "A") + lines(person, "O")
        files[f"wisdm-dataset/raw/watch/accel/data_{person}_accel_watch.txt"] = text.encode()
    return files


def windows_of(tmp_path, content):
    content = content if isinstance(content, bytes) else content.encode()
    return open_samples(
        prepare_on_request("har", source=write_files(tmp_path, {FIRST: content}) / FIRST), WHOLE
    )


@pytest.mark.parametrize("form", ["download", "inner zip", "tar", "folder"])
def test_wisdm_is_cut_by_activity_and_its_last_windows_are_for_testing(tmp_path, mirror, monkeypatch, form):
    inner = archive(wisdm_files(), "zip")
    mirror.files[wisdm.FILE] = outer = archive({"description.pdf": b"", "wisdm-dataset.zip": inner}, "zip")
    monkeypatch.setattr(wisdm, "CHECKSUM", Checksum("sha256", hashlib.sha256(outer).hexdigest()))
    files = {
        "inner zip": {"wisdm-dataset.zip": inner},
        "tar": {"a.tar.bz2": archive(wisdm_files(), "bz2"), f"excerpt_of_{FIRST}": b"not read"},
        "folder": wisdm_files(),
    }.get(form)
    data = open_prepared(prepare_on_request("har", source=files and write_files(tmp_path / "files", files)))
    assert data.owner_names == tuple(map(str, PEOPLE))
    for samples, starts_s in ((data.train, [0, 5, 10, 15]), (data.test, [20])):
        expected = [
            [person, start_s, ord(each)] for person in PEOPLE for each in "AO" for start_s in starts_s
        ]
        assert samples.x[:, 0].tolist() == expected and samples.x.shape[1:] == (100, 3)
        assert samples.offsets.tolist() == [2 * len(starts_s) * place for place in range(6)]
    assert [TASKS["har"].label_names[label] for label in data.test.y[:2]] == ["walking", "catching"]


@pytest.mark.parametrize(
    "saved",
    [
        without_timestamps,
        lambda text: text.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        lambda text: text.replace(";", "").encode("utf-16"),
        lambda text: text * 2,
        lambda text: without_timestamps(text) * 2,
    ],
)
def test_other_copies_of_a_recording_give_the_same_windows(tmp_path, saved):
    text = lines(1600, "A") + lines(1600, "B")
    expected, found = windows_of(tmp_path, text), windows_of(tmp_path, saved(text))
    assert np.array_equal(found.x, expected.x) and found.y.tolist() == [0] * 5 + [1] * 5


@pytest.mark.parametrize("step_ms", [10, 20, 40, 50])
def test_a_window_is_five_seconds_at_any_rate_and_spans_no_gap(tmp_path, capsys, step_ms):
    text = "".join(lines(1600, "A", 12_000 // step_ms, step_ms, start_s) for start_s in (0, 60))
    expected_s = np.add.outer([0, 5, 60, 65], np.arange(100) / 20)
    assert windows_of(tmp_path, text).x[..., 1] == pytest.approx(expected_s, abs=1e-5)
    assert ("from other rates: 1." in capsys.readouterr().err) == (step_ms != 50)


def test_a_recording_that_changes_its_rate_is_resampled(tmp_path):
    text = lines(1600, "A", 400) + lines(1600, "A", 260, step_ms=20, start_s=20)
    assert windows_of(tmp_path, text).x[..., 1].ravel() == pytest.approx(np.arange(500) / 20, abs=1e-5)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1600,A,5,1,2;", "every line should be"),
        ("1601,A,5,1,2,3;", "the person should be 1600"),
        ("1600,N,5,1,2,3;", "the activity should be a letter"),
        ("1600,A,9.04267E+13,1,2,3;", "the timestamp should be a whole number"),
        ("1600,A,5,1,nan,3;", "a reading should be a number"),
    ],
)
def test_a_faulty_line_is_named(tmp_path, line, message):
    with pytest.raises(InputError, match=f"{FIRST}, line 531: {message}"):
        windows_of(tmp_path, lines(1600, "A") + line)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({f"a/{FIRST}": b"1600,A,1,2,3;", f"b/{FIRST}": b"1600,A,1,2,3;"}, "Both .* hold person 1600"),
        ({FIRST: b"1600,A,1,2,3;"}, "no recording there is long enough"),
        ({FIRST: b""}, "is empty"),
        ({"s01_01_sw.csv": b""}, "found no WISDM.*har_tug_watch"),
    ],
)
def test_unusable_files_are_refused(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        prepare_on_request("har", source=write_files(tmp_path / "files", files))


def tug_files():
    """A reading's x_acc is its run and y_acc its row. x_gyro is 1 on the watch, and 2 on the phone."""
    files = {"repository/DATA/subjects_info.csv": b"subject_id,age\n"}
    labels = ["SEATED"] * 25 + ["STANDING_UP"] * 51 + ["WALKING"] * 60
    for person, run, (mark, wearable) in product(("s01", "s02"), (1, 2, 10), enumerate(("sw", "sp"), 1)):
        rows = (f"{run},{row},9.8,{mark},0,0,1657533977810,{label}\n" for row, label in enumerate(labels))
        text = "x_acc,y_acc,z_acc,x_gyro,y_gyro,z_gyro,timestamp,label\n" + "".join(rows)
        files[f"repository/DATA/{person}/{person}_{run:02}_{wearable}.csv"] = text.encode()
    return files


@pytest.mark.parametrize(("task", "mark"), [("har_tug_watch", 1), ("har_tug_phone", 2)])
def test_a_tug_window_has_its_middle_label_and_the_last_run_is_for_testing(mirror, task, mark):
    mirror.files[tug.FILE] = b"<html>Sign in</html>"
    with pytest.raises(InputError, match=f"not a whole zip.*prepare {task} --from"):
        prepare(task)
    mirror.files[tug.FILE] = archive(tug_files(), "zip")
    data = open_prepared(prepare(task))
    assert data.owner_names == ("s01", "s02")
    for samples, runs in ((data.train, (1, 2)), (data.test, (10,))):
        assert (
            samples.x[:, 0, [0, 1, 3]].tolist() == [[run, row, mark] for run in runs for row in (0, 50)] * 2
        )
        assert {TASKS[task].label_names[label] for label in samples.y} == {"standing up"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"z_gyro", b"z", "line 1: .*'z_gyro', but there is no such column"),
        (b"WALKING", b"RUNNING", "line 78: the label should be one of"),
        (b",9.8,", b",,", "line 2: a reading should be a number"),
    ],
)
def test_a_faulty_tug_file_is_named(tmp_path, old, new, message):
    files = {name: content.replace(old, new) for name, content in tug_files().items()}
    with pytest.raises(InputError, match=f"s01_01_sw.csv, {message}"):
        prepare_on_request("har_tug_watch", source=write_files(tmp_path / "files", files))


@pytest.fixture
def people_held(tmp_path):
    root = prepare_on_request("har", source=write_files(tmp_path / "files", wisdm_files())).parent

    def people_held(devices, test_people, partition="natural"):
        """For training and for testing, each device's windows as the people whose they are."""
        keys = f"data.devices={devices} data.test_people={test_people} data.partition={partition}"
        data = TASKS["har"].load_data(load_experiment("har", [*keys.split(), "round.select=1"]), root)
        return [
            [
                split.shard(device).batch(np.arange(count))[0][:, 0, 0].tolist()
                for device, count in enumerate(split.counts)
            ]
            for split in (data.train, data.test)
        ]

    return people_held


def test_the_last_people_never_train_and_are_scored_one_by_one(people_held):
    first, second, third, fourth, fifth = ([person] * 10 for person in PEOPLE)
    assert people_held(3, 2) == [[first, second, third], [fourth, fifth, []]]
    assert people_held(2, 3) == [[first, second], [third, fourth + fifth]]
    assert people_held(1, 1) == [[first], [fifth]]
    assert people_held(2, 0) == [[first[:8], second[:8]], [first[:2], second[:2]]]


@pytest.mark.parametrize("partition", ["iid", "dirichlet"])
def test_other_partitions_keep_the_same_people_apart(people_held, partition):
    train, test = (sorted(chain(*split)) for split in people_held(2, 3, partition))
    assert (train, test) == (sorted([1600, 1601] * 10), sorted([1602, 1603, 1604] * 10))


def test_too_few_people_are_refused(people_held):
    with pytest.raises(ExperimentError, match=r"only 3 people besides the 2 .* --set data.devices=3"):
        people_held(4, 2)
    with pytest.raises(ExperimentError, match="leaves nobody to train"):
        people_held(1, 5)


def test_other_tasks_refuse_test_people():
    with pytest.raises(ExperimentError, match=r"data\.test_people is only for har"):
        resolve(load_experiment("femnist", ["data.test_people=3"]))
