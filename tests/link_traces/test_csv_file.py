"""A link follows a plain CSV file as people save it, and any doubt about the file is an error."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from fedrig.links.writing import write_csv
from fedrig_core.errors import InputError
from fedrig_core.links.catalog import load_rate_trace
from fedrig_core.links.files.headings import Heading
from fedrig_core.links.files.recording import Recording
from fedrig_core.links.rates import Rates


@pytest.fixture
def read(tmp_path):
    """Returns a file's steps as seconds and Mbit/s, and its duration."""

    def read(content, direction="downlink"):
        (path := tmp_path / "rates.csv").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        trace = load_rate_trace(str(path), direction, seed=1)
        return [(start_s, round(rate / 125_000, 9)) for start_s, rate in trace.steps], trace.duration_s

    return read


@pytest.mark.parametrize(
    "content",
    [
        "time_s,mbps\n0,8\n2,0\n4,1.5\n",
        "\ufefftime_s;mbps\r\n0;8\r\n2;0\r\n4;1,5\r\n;\r\n",
        "time_s\tmbps\r0\t8\r2\t0\r4\t1.5".encode("utf-16"),
        'Rates on the bus\n\n"TIME_S","MBPS"\n"0","8"\n# a tunnel\n"2","0"\n"4","1.5"',
        ",Throughput (kbit/s),Time [ms],rtt_ms\n0,8000,5000,40\n1,0,7000,\n2,1500,9000,41\n",
        "# time on the bus, rate by iperf\ntime_s,mbps\n0,8\n2,0\n4,1.5\n",
        "# seconds, MB/s\n100, 1\n102, 0\n104, 0.1875\n",
        "timestamp,downloadMbps,Speed\n1700000000.25,8,50\n1700000002.25,0,50\n1700000004.25,1.5,50\n",
        "time,bits_per_second\n1700000000000,8e6\n1700000002000,0\n1700000004000,1.5e6\n",
        "Date,Rate..Mbit.s.\n2024-01-31 23:59:58,8\n2024-02-01 00:00:00,0\n2024-02-01 00:00:02,1.5\n",
        "Time;Mbit/s\n01/02/2024 9:59:58;8\n01/02/2024 10:00:00;0\n01/02/2024 10:00:02;1,5\n",
        "t,mbps\n9:59:58,8\n10:00:00,0\n10:00:00,0\n10:00:02,1.5\n",
        'time_s,kbps\n0.0,"8,000"\n2.0,0\n4.0,"1,500"\n',
        "time_s,uplink_mbps,downlink_mbps\n0,1,8\n2,1,0\n4,1,1.5\n",
    ],
)
def test_these_are_one_trace(read, content):
    assert read(content) == ([(0, 8), (2, 0), (4, 1.5)], 6)


@pytest.mark.parametrize(
    "content",
    [
        "start_s,end_s,mbps\n100,110,5\n110,111.5,50\n",
        "Start (s);End (s);Mbit/s\n0;10;5\n10;11,5;50\n",
        "time_s,mbps,duration_ms\n0,5,10000\n10,50,1500\n",
    ],
)
def test_the_last_row_lasts_as_long_as_it_says(read, content):
    assert read(content) == ([(0, 5), (10, 50)], 11.5)


def test_a_last_row_that_ends_before_it_starts_is_refused(read):
    with pytest.raises(InputError, match="line 3: the time in 'end_s' is '9', so the row has no length"):
        read("start_s,end_s,mbps\n0,10,5\n10,9,50\n")


def test_a_file_with_both_directions_gives_each_its_column(read):
    assert read("time_s,Down (Mb/s),Up (kbit/s)\n0,8,500\n", "uplink") == ([(0, 0.5)], 1)


@pytest.mark.parametrize(
    ("starts_s", "duration_s"), [([0, 1, 2, 3, 60], 61), ([0, 10, 20, 22], 24), ([0, 0.1, 0.2], 0.3)]
)
def test_the_last_row_lasts_the_usual_step_or_the_shorter_one_before_it(read, starts_s, duration_s):
    assert read("time_s,mbps\n" + "".join(f"{each},1\n" for each in starts_s))[1] == duration_s


@pytest.mark.parametrize(
    ("heading", "unit"),
    {
        **dict.fromkeys(("mbps", "Mbps", "MBPS", "Mb/s", "rate [Mbit/s]", "megabits per second"), "Mbit/s"),
        **{"MB/s": "MB/s", "KB/s": "kB/s", "KiB/s": "KiB/s", "bytes_per_s": "B/s", "Kbits/sec": "kbit/s"},
        **{"bps": "bit/s", "Gbps": "Gbit/s", "dlKbps": "kbit/s"},
        **dict.fromkeys(("mb/s", "MB/S", "MBps", "rate", "bytes", "mbit"), None),
    }.items(),
)
def test_a_unit_counts_only_where_it_is_clear(heading, unit):
    assert Heading(heading).rate_unit == unit


@pytest.mark.parametrize(
    ("content", "told"),
    [
        (" \n", "is empty"),
        ("time_s,mbps\n", "line 1: no rows follow the header"),
        ("time_s,mbps\n0,0\n1,0\n", "every rate is 0"),
        ("time_s,mbps\n0,1\n1,-1\n", "line 3: the rate in 'mbps' is '-1', which is negative"),
        (
            "time_s,mbps\n0,1\n2,1\n1,1\n",
            "line 4: the time in 'time_s' is '1', which is before the row above",
        ),
        ("time_s,mbps\n0,1\n1,1\n1,2\n", "line 4: the time in 'time_s' is '1', as in the row above"),
        ("time_s,mbps\n0,1\n1,NA\n", "line 3: the rate in 'mbps' is 'NA'. Fill it in"),
        ("time_s,mbps\n0,1\n1,inf\n", "Write a number"),
        ("time_s,mbps\n0,1\n1,1e999\n", "which is too large"),
        ("time_s,mbps\n0,1\n1,1e30\n", "Check the unit of its rates"),
        ("time_s,mbps\n1700000000000,1\n1800000000000,1\n", "Check the unit of its times"),
        ("time_s,mbps\n0,1,5\n", "the header has 2 cells, and this row 3"),
        ("time_s;mbps\n0;1.234\n", "decimals or thousands"),
        ("time,mbps\n45322.25,1\n45322.5,1\n", "looks like a date"),
        ("time,mbps\n01/02/2024,1\n02/02/2024,1\n", "whether days or months come first"),
        ("time,mbps\n0,1\n1000,1\n", "has no unit. Its usual step is 1,000. Give it the header time_s,mbps"),
        ("time_s,rate\n0,1\n", "the rate in 'rate' has no clear unit"),
        ("0,1\n1,2\n", "the rate has no clear unit"),
        ("time_s,a_mbps,b_mbps\n0,1,1\n", "several columns may hold the rates"),
        ("mbps\n1\n2\n", "in no format that fedrig knows"),
        (
            "1\n2\n",
            "is a Mahimahi trace of packet times. Import it first, and name the result: fedrig link im",
        ),
        ("0.0\t1.5\n5.0\t2.5\n", "fedrig link import"),
        ('{"intervals": []}', "is a JSON file"),
        (b"PK\x03\x04", "an archive or a workbook"),
    ],
)
def test_a_bad_file_is_explained(read, tmp_path, content, told):
    with pytest.raises(InputError) as raised:
        read(content)
    assert str(raised.value).startswith(str(tmp_path / "rates.csv"))
    assert told in str(raised.value)


def test_an_edited_file_is_read_again_and_an_unchanged_one_is_not(read, tmp_path):
    assert [read(f"time_s,mbps\n0,{mbps}\n")[0] for mbps in (1, 2)] == [[(0, 1)], [(0, 2)]]
    first, second = (load_rate_trace(str(tmp_path / "rates.csv"), "uplink", seed) for seed in (1, 2))
    assert first is second


@given(st.lists(st.tuples(st.integers(1, 10**8), st.floats(0.001, 1000)), min_size=1, max_size=8))
def test_a_written_trace_reads_back_with_its_duration_and_rates(tmp_path_factory, steps):
    lengths_us, mbps = np.array(steps).T
    recording = Recording(np.append(0, np.cumsum(2 * lengths_us)) / 1e6, mbps)
    write_csv(recording, path := tmp_path_factory.getbasetemp() / "written.csv")
    trace = load_rate_trace(str(path), "downlink", seed=1)
    assert trace.duration_s == recording.duration_s
    moved_bytes = np.cumsum(2 * lengths_us * mbps / 8)
    assert list(map(Rates(trace.steps).bytes_by, recording.edges_s[1:])) == approx(moved_bytes, rel=1e-7)
