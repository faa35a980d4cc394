"""A date that is written as one number, such as 20240131183000, is never taken for seconds."""

import json

import pytest

from fedrig.traces.importing import read_source
from fedrig_core.errors import InputError
from fedrig_core.traces.csv_file import read_csv


def write_csv(folder, rows, header="device,start,end"):
    (folder / "log.csv").write_text("\n".join([header, *(",".join(map(str, ["a", *row])) for row in rows)]))
    return folder / "log.csv"


def run_csv(folder, rows):
    return read_csv(write_csv(folder, rows))


def import_log(folder, rows):
    return read_source(write_csv(folder, rows, "user,login,logout")).contents


def import_json(folder, rows):
    (folder / "log.json").write_text(json.dumps({"a": rows}))
    return read_source(folder / "log.json").contents


every_reader = pytest.mark.parametrize("read", [run_csv, import_log, import_json])


@every_reader
@pytest.mark.parametrize(
    "row",
    [
        (20240131233000, 20240201001500),
        (202401312330, 202402010015),
        (20240131233000.0, 20240201001500.0),
        ("20240131T233000", "20240201001500"),
    ],
)
def test_a_date_with_its_minute_is_read(tmp_path, read, row):
    assert read(tmp_path, [row]).edges_s.tolist() == [23.5 * 3600, 24.25 * 3600]


@every_reader
@pytest.mark.parametrize(
    "rows",
    [
        [(20240131, 20240201)],
        [(20240131, 20240201), (20240203, 99991231)],
        [(2024013123, 2024020101)],
        [(20240131233000.5, 20240201001500.5)],
        [(20240131233000500, 20240201001500500)],
        [(0, 20240131230000), (20240131233000, 20240201001500)],
    ],
    ids=["days", "an open end", "hours", "fractions", "milliseconds", "a zero first"],
)
def test_other_compact_dates_are_refused(tmp_path, read, rows):
    with pytest.raises(InputError, match=r"dates.* like 2024-01-31 "):
        read(tmp_path, rows)


@every_reader
def test_an_impossible_date_among_dates_is_refused(tmp_path, read):
    with pytest.raises(InputError, match="Write all times one way"):
        read(tmp_path, [(20240131233000, 20240230001500)])


@every_reader
def test_seconds_of_which_some_spell_a_date_stay_seconds(tmp_path, read):
    rows = [(20240131, 20240191), (20240201, 20243801)]
    assert read(tmp_path, rows).edges_s.tolist() == [20240131, 20240191, 20240201, 20243801]


def test_a_period_says_that_they_are_seconds(tmp_path):
    path = write_csv(tmp_path, [(20240131, 20240201, 31536000)], "device,start,end,period")
    assert read_csv(path).edges_s.tolist() == [20240131, 20240201]


def test_microseconds_that_spell_a_date_by_chance_stay_numbers(tmp_path):
    path = write_csv(tmp_path, [(0, 202401312330)], "user,start_us,end_us")
    trace = read_source(path, headings={"start": "start_us", "end": "end_us"}).contents
    assert trace.edges_s.tolist() == [0, 202401.31233]
