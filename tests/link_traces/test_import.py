"""`fedrig link import` and `fedrig link stats`."""

import os
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from fedrig.links.importing import read_source
from fedrig.links.stats import describe, on_grid
from fedrig_core.errors import InputError
from fedrig_core.links.files.recording import ReadOptions
from tests.link_traces.published import FIGURES
from tests.runs import FEDRIG

UCC = (
    "Timestamp,Speed,DL_bitrate,UL_bitrate,State\n2020.01.31_23.59.58,0,1000,9,D\n"
    "2020.01.31_23.59.58,0,3000,9,D\n2020.01.31_23.59.59,0,-,9,D\n2020.02.01_00.00.01,0,500,9,I\n"
)
STARLINK = (
    "timestamp_start_dl,download,upload,Speed(km/h)\n2024-04-19 16:23:00.001039872,200.5,10,36\n"
    "2024-04-19 16:23:00.001039872,200.5,10,36\n2024-04-19 16:23:01.001035008,0.0,12,33\n"
    "2024-04-19 17:00:00.001035008,100,0.0,33\n"
)
LUMOS = "bitrate,chunk_size,app_throughput\n300,15,285\n300,1170,9000\n300,1200,6000\n"
# Made-up files in each form, with the flags, what the command calls them, and the rows that they give.
FORMS = [
    ("0\n0\n50\n250\n260\n330\n", "", "Mahimahi", "0,0.36 0.1,0 0.2,0.276923077 0.265,0.276923077"),
    ("50\n100\n150\n200\n", "", "Mahimahi", "0,0.24 0.1,0.24"),
    ("1\n", "--step-s 1", "Mahimahi", "0,12 0.0005,12"),
    ("1285675666 310761 0.0  0.0 125000 1000\n1285675669 313000 3000 3000\n", "", "Norway", None),
    ("1450274031248 500 0.0 0.0 62500 500\n1450274031748 1000 0.0 0.0 0 0500\n", "", "Ghent", "0,1 0.5,0"),
    ("10.0\t0.5\n15.0\t1.25\n", "", "Pensieve", "0,0.5 5,1.25"),
    ("10.0 500.0\n15.0 1250.0\n", "--unit kbps", "Pensieve", "0,0.5 5,1.25"),
    ("3.97,Mbits/sec\r\n500,Kbits/sec\r\n0,bits/sec\r\n", "", "NYU-METS", "0,3.97 1,0.5 2,0"),
    (UCC, "", "UCC", "0,2 3,0.5 3.5,0.5"),
    (STARLINK, "", "This is the downlink", "0,200.5 1,0 2,100"),
    (STARLINK, "--direction uplink", "Starlink", "0,10 1,12 2,0"),
    (LUMOS, "", "Lumos", "0,9 4,9 8,6"),
    ("0;500\n100;1250,0\n", "--unit kbit/s --time-unit ms", "plain CSV", "0,0.5 0.1,1.25"),
    ("a,b,c\n1,2,3\n2,4,4\n", "--time-column b --rate-column c --unit MB/s", "plain CSV", "0,24 2,32"),
    ("time_s,dl_mbps,ul_mbps\n0,5,1\n1,6,2\n", "", "This is the downlink", "0,5 1,6"),
]


@pytest.mark.parametrize(("content", "flags", "named", "rows"), FORMS)
def test_each_form_is_known_by_its_content(link, stats, content, flags, named, rows):
    Path("source").write_bytes(content.encode())
    assert named in link("import", "source", "--out", "out.csv", *flags.split())
    assert Path("out.csv").read_text().split()[1:] == (rows or "0,1 1,0.008 2,0.008 3,0.008").split()
    assert stats("out.csv") == approx(stats("source", *flags.split()))


@pytest.mark.parametrize(
    ("content", "flags", "told"),
    [
        ("time_s,speed\n0,900\n", "", "Its median is 900. Add --unit, with one of 'Mbit/s', 'kbit/s'"),
        ("0.0 5000.0\n1.0 7000.0\n", "", "is high for Mbit/s. Add --unit"),
        ("time,mbps\n0,1\n500,1\n", "", "Add --time-unit"),
        ("time_s,a_mbps,b_mbps\n0,1,1\n", "", "Add --rate-column, with one of 'a_mbps', 'b_mbps'."),
        ("a,b,mbps\n0,1,1\n", "", "Add --time-column"),
        (LUMOS.replace("300,", "100,"), "", "Add --step-s"),
        ("time_s,mbps\n0,1\n", "--unit kbps", "--unit says kbit/s, and the rate in 'mbps' is in Mbit/s"),
        ("time_s,rate\n0,1\n", "--unit mb/s", "--unit 'mb/s' is not clear"),
        ("time_s,mbps\n0,1\n", "--rate-column mpbs", "Did you mean 'mbps'?"),
        ("1\n2\n", "--step-s nan", "--step-s 'nan' is not clear"),
        ("1\n2\n", "--unit kbps", "for which --unit means nothing"),
        ("12\n9\n14\n", "", "line 2: the time is '9', and Mahimahi's packet times never fall"),
        ("0\n0\n", "", "has no length"),
        ("1\n999999999999\n", "", "Raise --step-s"),
        ("1.5,Mbits/sec\n2,Mbytes\n", "", "line 2: it is '2,Mbytes'"),
        (UCC, "--direction uplink", "UL_bitrate is what the phone sent during a download"),
        (LUMOS, "--direction uplink", "gives the downlink"),
    ],
)
def test_a_doubt_or_a_fault_is_explained_and_writes_nothing(link, content, flags, told):
    Path("source").write_text(content)
    with pytest.raises(InputError) as raised:
        link("import", "source", "--out", "out.csv", *flags.split())
    assert told in str(raised.value)
    assert list(Path().iterdir()) == [Path("source")]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_on_a_terminal_it_asks(tmp_path):
    (tmp_path / "source").write_text("time,rate\n0,500\n250,1000\n")
    keyboard, terminal = os.openpty()
    os.write(keyboard, b"ms\nkbps\n")
    command = [*FEDRIG, "link", "import", "source", "--out", "out.csv"]
    done = subprocess.run(command, cwd=tmp_path, stdin=terminal, capture_output=True, text=True, check=True)
    os.close(keyboard)
    os.close(terminal)
    assert "Which time unit" in done.stderr and "Which unit" in done.stderr
    assert (tmp_path / "out.csv").read_text() == "time_s,mbps\n0,0.5\n0.25,1\n"


def test_nothing_is_overwritten_unasked(link):
    Path("source").write_text("1\n")
    Path("out.csv").write_text("mine")
    with pytest.raises(InputError, match="add --force"):
        link("import", "source", "--out", "out.csv")
    with pytest.raises(InputError, match="also the file to read"):
        link("import", "source", "--out", "source", "--force")
    assert Path("out.csv").read_text() == "mine"
    link("import", "source", "--out", "out.csv", "--force")
    assert Path("out.csv").read_text().startswith("time_s,mbps\n0,12\n")


def test_the_figures_of_a_small_trace(link, stats):
    Path("a.csv").write_text("time_s,mbps\n0,10\n5,0\n8,2\n9,4\n")
    assert stats("a.csv") == approx(
        {"mean_mbps": 5.6, "duration_s": 10, "grid_s": 1, "zero_share": 0.3, "longest_zero_s": 3}
        | {"p5_mbps": 0, "p25_mbps": 0.5, "p50_mbps": 7, "p75_mbps": 10, "p95_mbps": 10}
        | {"correlation_time_s": 2}
    )
    assert ["Mean", "5.6", "Mbit/s"] in map(str.split, link("stats", "a.csv").splitlines())


def test_the_figures_of_a_shipped_trace(link, stats):
    assert [stats("LTE", "--direction", way)["p50_mbps"] for way in ("downlink", "uplink")] == approx(
        [30.1, 4.19], rel=1e-3
    )
    with pytest.raises(InputError, match="Did you mean 'starlink'"):
        link("stats", "starlnk")


def test_neither_command_loads_torch(tmp_path):
    code = (
        "import sys; from fedrig.cli import app\n"
        "for words in 'import source --out a.csv', 'stats a.csv', 'stats lte':\n"
        "    app(['link', *words.split()], standalone_mode=False)\n"
        "assert 'torch' not in sys.modules"
    )
    (tmp_path / "source").write_text("1\n")
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, capture_output=True)


@pytest.mark.parametrize(("pattern", "direction"), FIGURES)
def test_the_published_files_give_their_sets_figures(shared_data, link, stats, pattern, direction):
    data, seconds, figures = FIGURES[pattern, direction], [], []
    for path in (shared_data / "links").glob(pattern):
        link(
            "import", path, "--out", "out.csv", "--force", *(["--direction", direction] if direction else [])
        )
        source, imported = (
            read_source(path, ReadOptions(direction))[1],
            read_source(Path("out.csv"), ReadOptions())[1],
        )
        assert (imported.duration_s, imported.mean_mbps) == (source.duration_s, approx(source.mean_mbps))
        seconds.append(on_grid(imported, 1))
        figures.append(describe(imported))
    mbps = np.concatenate(seconds)
    is_lumos = "lumos" in pattern  # whose figures count each session's meaningless first row
    close = {"rel": 0.01} if is_lumos else {"abs": 0.011}
    assert len(mbps) == data.seconds
    assert np.percentile(mbps, 5) == approx(data.p5, abs=0.5 if is_lumos else 0.011)
    assert [*np.percentile(mbps, [50, 95]), mbps.mean()] == approx(
        [data.median, data.p95, data.mean], **close
    )
    assert 100 * np.mean(mbps == 0) == approx(data.zero_percent, abs=0.051)
    assert max(each.longest_zero_s for each in figures) == data.longest_zero_s
    times_s = [each.correlation_time_s for each in figures if each.duration_s >= 100]
    assert statistics.median(times_s) == approx(data.correlation_time_s, abs=is_lumos)
