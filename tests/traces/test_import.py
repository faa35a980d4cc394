import json
import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedrig.traces import entries, json_file, pickle_file
from fedrig.traces.importing import read_source
from fedrig.traces.intervals import Window
from fedrig.traces.writing import write_csv
from fedrig_core.errors import InputError
from fedrig_core.traces.catalog import load_trace
from fedrig_core.traces.trace import Trace
from tests.traces.sources import WRITERS, fedscale_records, flash_record

DAY = 86400
DEVICES = {"10": [[0, 60], [90.5, DAY]], "2": [], "7": [[300, 70000]]}
EXPECTED = {"2": ([], DAY), "7": ([300, 70000], DAY), "10": ([0, 60, 90.5, DAY], DAY)}
BUSY = {str(name): [[1000 * name, 1000 * name + 500]] for name in range(80)}
ONLINE = [(0, "screen_lock"), (0, "battery_charged_on"), (0, "wifi")]


def contents(trace):
    edges = np.split(trace.edges_s, trace.offsets[1:-1])
    return {name: (edges[at].tolist(), trace.periods_s[at]) for at, name in enumerate(trace.names)}


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    """Every import is also written out, and has to load again as it was."""
    folder = tmp_path_factory.mktemp("import")

    def read(source, **options):
        text = json.dumps(source) if isinstance(source, dict | list) else source
        (folder / "source").write_bytes(text.encode() if isinstance(text, str) else text)
        imported = read_source(folder / "source", **options)
        if not isinstance(imported.contents, Trace):
            return imported.contents.as_profile(), ""
        write_csv(imported.contents, folder / "out.csv")
        assert contents(load_trace(str(folder / "out.csv"), 1)) == contents(imported.contents)
        return contents(imported.contents), "\n".join(imported.findings.lines())

    return read


@pytest.mark.parametrize("kind", WRITERS)
def test_each_format_is_found_without_a_suffix(read, kind):
    devices, report = read(WRITERS[kind](DEVICES, DAY))
    assert list(devices.items()) == list(EXPECTED.items())
    assert "Kept 1 device: never online" in report
    assert "Dropped" not in report


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_json_as_windows_saves_it(read, encoding):
    assert read(json.dumps(DEVICES, indent=2).replace("\n", "\r\n").encode(encoding))[0] == EXPECTED


def spelt(time):
    return {name: [[time(start), time(end)] for start, end in pairs] for name, pairs in DEVICES.items()}


SHAPES = {
    "objects": {
        name: [{"End": e, "note": [], "START_S": s} for s, e in pairs] for name, pairs in DEVICES.items()
    },
    "rows": [
        {"device": int(name), "start": start, "end": end}
        for name, pairs in DEVICES.items()
        for start, end in pairs or [(None, None)]
    ],
    "FedScale as JSON": fedscale_records(DEVICES, DAY),
    "quoted numbers": spelt(str),
    "dates": spelt(
        lambda time_s: str(np.datetime64("2024-02-29") + np.timedelta64(int(time_s * 1000), "ms"))
    ),
    "Unix seconds": spelt(lambda time_s: 20000 * DAY + time_s),
    "Unix milliseconds": spelt(lambda time_s: (20000 * DAY + time_s) * 1000),
    "Unix nanoseconds": spelt(lambda time_s: int((20000 * DAY + time_s) * 10) * 10**8),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_other_shapes_of_json(read, shape):
    assert read(SHAPES[shape])[0] == EXPECTED


@pytest.mark.parametrize("protocol", range(6))
def test_every_pickle_protocol_with_numpy_scalars(read, protocol):
    records = fedscale_records(DEVICES, np.int32(DAY))
    records[10] |= {"active": (np.int64(0), np.float64(90.5)), "model": np.str_("moto"), "ok": True}
    records = {np.int64(key): record for key, record in records.items()}
    assert read(pickle.dumps(records, protocol))[0] == EXPECTED


@pytest.mark.parametrize("kind", ["CSV", "interval JSON"])
def test_dirt_is_mended_and_counted(read, kind):
    dirt = [[50, 40], [7, 7], [-30, -10], [-5, 20], [100, 300], [200, 400]]
    clocks = [[-2.5e8, 600], [600, 2.5e8], [5 * DAY, 5 * DAY + 9]]
    devices, report = read(WRITERS[kind](BUSY | {"x": dirt + clocks}, None))
    assert devices["x"] == ([0, 20, 100, 400], 79500)
    for line in (
        "Dropped 1 interval: the end is before the start (first: device 'x', 50 to 40 s)",
        "Dropped 1 interval: no length",
        "Dropped 3 intervals: a time lies far from the rest",
        "Dropped 1 interval: wholly before 0 s",
        "Cut 1 interval: the start is before 0 s",
        "Merged 1 interval",
    ):
        assert line in report


def test_a_date_from_a_wrong_clock_does_not_become_time_0(read):
    rows = [f"{name},2024-05-01 0{name}:00,2024-05-01 0{name}:30" for name in range(1, 5)]
    devices, report = read("\n".join(["device,start,end", "1,1970-01-01 00:03,1970-01-01 00:09", *rows]))
    assert devices["1"] == ([3600, 5400], 4.5 * 3600)
    assert "Dropped 1 interval: a time lies far" in report


def test_a_regular_silence_is_no_wrong_clock(read):
    devices, _ = read({"a": [[7 * DAY * week, 7 * DAY * week + 60] for week in range(100)]})
    assert len(devices["a"][0]) == 200


def test_a_window_and_dropping_the_never_online(read):
    devices, _ = read(DEVICES, window=Window(50, 200), drop_never_online=True)
    assert devices == {"10": ([0, 10, 40.5, 150], 150)}


def test_flash_needs_all_three_signals_and_keeps_its_own_clock(read):
    events = [*ONLINE[:2], (100, "WiFi "), (150, "screen_on"), (200, "screen_unlock"), (300, "screen_lock")]
    events += [(400, "4G"), (500, "wifi"), (500, "Unknown"), (70000, "wifi"), (DAY, "2G")]
    noon = 27 * DAY + 43200  # a day's log from noon: FLASH's time 0 is then its midnight
    devices, _ = read({"a": flash_record([(noon + time_s, word) for time_s, word in events])})
    assert devices["a"] == ([26800, 43200, 43300, 43400, 43500, 43600], DAY)


def test_flash_logs_that_are_unsound(read):
    devices, report = read(
        {
            "unsorted": flash_record(
                [(DAY, "screen_on"), (9, "2g"), *ONLINE, (5, "bluetooth"), (50, "wifi")]
            ),
            "broken": {"messages": flash_record(ONLINE)["messages"] + "2020-13-01 00:00:00\t2g"},
            "instant": flash_record(ONLINE),
            "years": flash_record([*ONLINE, (3000 * DAY, "2g")]),
        }
    )
    assert devices == {"unsorted": ([0, 9], DAY)}
    for words in ("out of order", "'bluetooth'", "still open", "2020-13-01", "spans no time", "over a year"):
        assert words in report


def test_fedscale_records_that_are_unsound(read):
    records = fedscale_records({"1": [[5, 120]], "2": [[1, 2]], "3": [[1, 2]]}, 100)
    records[2]["active"].append(4)
    records[3]["finish_time"] = 0
    devices, report = read(pickle.dumps(records))
    assert devices == {"1": ([5, 100], 100)}
    for words in ("differ in length", "finish_time is", "Cut 1 interval: the end is past"):
        assert words in report


def test_names_stay_text_and_stay_apart(read):
    names = ["=1+1", "_=1+1", "# a", "Total", "", "a\nb", 'a,"b"', "-5", "3", "3.0", "名前", "\U00018dd1"]
    devices, report = read({name: [[0, at + 1]] for at, name in enumerate(names)})
    assert sorted(edges[1] for edges, _ in devices.values()) == list(range(1, len(names) + 1))
    assert {"-5", 'a,"b"', "名前", "_# a"} < set(devices)
    assert "Renamed 6 devices" in report


def test_names_that_differ_only_in_case_are_reported(read):
    devices, report = read({"ab": [[0, 1]], "AB": [[0, 2]]})
    assert len(devices) == 2
    assert "Kept apart 1 device" in report


class Remover:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.remove, (self.path,)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_a_pickle_cannot_call_anything(read, tmp_path, protocol):
    (tmp_path / "kept").touch()
    with pytest.raises(InputError, match=r"remove', which is not on the allow-list"):
        read(pickle.dumps({1: Remover(tmp_path / "kept")}, protocol))
    assert (tmp_path / "kept").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('{"a": [[0, 1]],\n"b": [[0, 1],]\n}', "line 2: this is not valid JSON"),
        ('{"a": [[0, 1]],\n"b": [[0, 1]', "line 2: this is not valid JSON"),
        ('{"a": [[0, 1]],\n\n"b": [[0, 1], [2]]}', "line 3, device 'b': interval 2 should be a start and"),
        ('{"a": [[0, true]]}', "device 'a': each time should be a number"),
        ('{"a": [[0, "1,234"]]}', "line 1: .*decimals or thousands"),
        ('{"a": [{"start": 0, "end": 1, "end": 2}]}', "the key 'end' comes twice"),
        ('{"a": ' + "[" * 100_000, "limit of 32"),
        ('{"é": [[0, 1]]}'.encode("cp1252"), "Save it as UTF-8"),
        ({}, "lists no device"),
        ({"a": []}, "no device is ever online"),
        ({"a": 5}, "not a device with its intervals"),
        ({"a": [[0, 1]], "b": {"messages": ""}}, "after entries of lists"),
        ({"a": [[100, 5], [200, 5], [300, 5]]}, "not a length"),
        ({"a": [[0, 10]], "b": [[5, 2.5e8]]}, "a clock may be wrong"),
        ({"a": [[1e8, 1e8 + 5]]}, "a clock may be wrong"),
        (b"\x1f\x8b\x08", "Unpack it"),
        (pickle.dumps([1]), "should hold a dictionary"),
        (WRITERS["FedScale"](DEVICES, DAY)[:-9], "damaged or cut short"),
        (pickle.dumps({(1,): 2}), "has a key that is neither"),
        (pickle.dumps({1: {2}}), "uses the instruction EMPTY_SET"),
        (b"\x80\x02}r\xff\xff\xff\x7f.", "damaged"),  # a memo numbered two billion
        (b"\x80\x02" + b"(" * 99, "limit of 32"),
        (b"\x80\x02" + b"]" * 200_000, "limit of 100,000"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_wrong_or_ambiguous_source(read, source, message):
    with pytest.raises(InputError, match=f"source.*{message}"):
        read(source)


@pytest.mark.parametrize(
    ("module", "limit", "kind"),
    [
        (json_file, "MAX_JSON_BYTES", "FLASH"),
        (json_file, "MAX_MEMBER_CHARACTERS", "FLASH"),
        (pickle_file, "MAX_PICKLE_BYTES", "FedScale"),
        (pickle_file, "MAX_INSTRUCTIONS", "FedScale"),
        (entries, "MAX_DEVICES", "interval JSON"),
        (entries, "MAX_INTERVALS", "FedScale"),
    ],
)
def test_the_limits(read, monkeypatch, module, limit, kind):
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(InputError, match=r"limit of .*\b2 "):
        read(WRITERS[kind](DEVICES, DAY))


def read_soundly_or_refuse(read, source):
    try:
        devices, _ = read(source)
    except InputError as error:
        assert "out.csv" not in str(error)
        return
    for edges_s, period_s in devices.values() if isinstance(devices, dict) else ():
        assert (np.diff(edges_s) > 0).all()
        assert all(0 <= edge_s <= period_s for edge_s in edges_s)


CAPACITIES = pickle.dumps({1: {"computation": np.float64(9), "communication": np.float64(50)}}, 2)
SOURCES = [CAPACITIES, *(write(DEVICES, DAY) for write in WRITERS.values())]
PIECES = st.binary(max_size=2) | st.sampled_from(
    [b"-", b"e9", b"e999", b"null", b'"', b"[]", b"{}", b"\\ud800"]
)


@pytest.mark.filterwarnings("ignore:invalid escape")
@settings(max_examples=300)
@given(st.sampled_from(SOURCES), st.lists(st.tuples(st.floats(0, 1), st.integers(0, 4), PIECES), max_size=3))
def test_damaged_bytes(read, source, edits):
    for place, length, piece in edits:
        at = int(place * len(source))
        source = source[:at] + piece + source[at + length :]
    read_soundly_or_refuse(read, source)


TIMES = (
    st.floats() | st.integers() | st.floats(-10, 1000) | st.sampled_from([None, 1.7e9, 1.7e12, "2024-01-01"])
)
VALUES = st.recursive(TIMES | st.text(max_size=3), lambda inner: st.lists(inner, max_size=3), max_leaves=4)
RECORDS = st.one_of(
    st.fixed_dictionaries(dict.fromkeys(keys.split(), VALUES))
    for keys in (
        "active inactive finish_time",
        "messages",
        "computation communication",
        "device start end period",
    )
)


@settings(max_examples=100)
@given(
    st.dictionaries(st.text(max_size=4), st.lists(st.tuples(TIMES, TIMES), max_size=4), max_size=3)
    | st.dictionaries(st.text(max_size=2), RECORDS | VALUES, max_size=2)
)
def test_odd_values(read, devices):
    read_soundly_or_refuse(read, devices)
    read_soundly_or_refuse(read, pickle.dumps(devices))


def test_fedscales_real_records(read, shared_data):
    text = Path(shared_data / "traces" / "fedscale_sample_records.json").read_text(encoding="utf-8")
    records = {int(key): record for key, record in json.loads(text).items()}
    devices, _ = read(pickle.dumps(records))
    found = {
        int(name): (np.diff(edges_s)[::2].sum(), period_s) for name, (edges_s, period_s) in devices.items()
    }
    assert found == {key: (record["duration"], record["finish_time"]) for key, record in records.items()}
