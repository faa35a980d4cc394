"""Input past a limit is refused, and extreme input within the limits runs."""

import math
import tomllib
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedrig.launch import processes
from fedrig.launch.common import Request
from fedrig.launch.containers import run_in_containers
from fedrig.launch.local import run_locally
from fedrig.launch.simulated import run_simulated
from fedrig.studies import definition, design
from fedrig_core import userfiles
from fedrig_core.csvfiles import table as csv_table
from fedrig_core.data import table_columns
from fedrig_core.devices import outage_finder
from fedrig_core.errors import InputError
from fedrig_core.loading.files import load_experiment
from fedrig_core.record.events import RoundEnded, TaskEnded
from fedrig_server.schedules.places import Places
from tests.runs import events_of

DEEP = ".".join("a" * 3000)


@pytest.mark.parametrize(
    "text",
    [
        f"{DEEP} = 1",
        f"[{DEEP}]",
        f"x = {{ {DEEP} = 1 }}",
        " . ".join(['"a,=#"', "'b\\'"] * 1500) + " = 1",
        f'x = """\n"a" \\""" """"\n{DEEP} = 1',
        "x = " + "{a.a.a.a = " * 9 + "1" + "}" * 9,
    ],
    ids=["key", "heading", "inline", "quoted", "after a long string", "dots and braces"],
)
def test_deep_toml_is_refused_before_it_takes_memory(text):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="too deeply"):
            userfiles.parse_toml(text, "file")
        assert tracemalloc.get_traced_memory()[1] < 1e6  # parsing the first takes 36 MB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "text",
    [f"# {DEEP}", f'x = "{DEEP}"', f"x = '''\n{DEEP}'''", f"x = {[0.5] * 99}", ".".join("a" * 32) + " = 1.5"],
    ids=["comment", "string", "long string", "numbers", "at the limit"],
)
def test_other_dots_are_read(text):
    assert userfiles.parse_toml(text, "file") == tomllib.loads(text)


def test_too_many_cells_are_refused_before_they_are_kept(tmp_path, monkeypatch):
    header = ",".join(["device", "label", *(f"c{at}" for at in range(98))])
    (path := tmp_path / "wide.csv").write_text("\n\n".join([header, *["1," * 99 + "1"] * 2000]))
    monkeypatch.setattr(table_columns, "MAX_CELLS", 199_999)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="199,999 cells"):
            table_columns.read_columns(csv_table.CsvTable(path, path.read_text(), [["device"]]))
        assert tracemalloc.get_traced_memory()[1] < 1.5e6  # its cells take 3.2 MB
    finally:
        tracemalloc.stop()
    monkeypatch.setattr(table_columns, "MAX_CELLS", 200_000)  # blank lines do not count
    assert (
        len(table_columns.read_columns(csv_table.CsvTable(path, path.read_text(), [["device"]]))[0].cells)
        == 2000
    )


@pytest.mark.parametrize(
    ("override", "words"),
    [
        (f"{DEEP}=1", "at most 32 dotted parts"),
        (f"algorithm.options={{{DEEP} = 1}}", "too deeply"),
        ("seed=0x" + "f" * 4000, "thousands of digits"),
    ],
    ids=["key", "value", "number"],
)
def test_a_flag_has_the_limits_of_a_file(override, words):
    with pytest.raises(InputError, match=words):
        load_experiment("demo", [override])


@pytest.mark.parametrize(
    ("head", "runs"),
    [
        (f"experiments = 'synthetic'\nseeds = {list(range(4000))}", "10,008,000"),
        (f"experiments = 'synthetic'\nseeds = {list(range(4000))}\ndesign = 'grid'", "10,000,000"),
        (f"experiments = ['synthetic', 'demo']\nseeds = {list(range(50))}", "250,200"),
    ],
    ids=["one at a time", "grid", "two experiments"],
)
def test_a_huge_study_is_refused_before_it_is_laid_out(tmp_path, head, runs):
    (tmp_path / "study.toml").write_text(f"{head}\n[factors]\ntraining.batch_size = {list(range(1, 2501))}")
    with pytest.raises(InputError, match=f"at least {runs} runs"):
        design.lay_out(definition.load_study(str(tmp_path / "study.toml")))


def simulate(folder, *settings):
    small = "rounds=2", "data.devices=100", "round.select=10", "fleet.timing_only=true"
    assert run_simulated(Request("synthetic", (*small, *settings), folder), port=None) == 0
    return folder


@pytest.mark.parametrize("on_offline", ["pause", "drop"])
def test_a_deadline_that_never_comes_gives_the_tasks_of_a_long_one(tmp_path, on_offline):
    def tasks(deadline_s):
        settings = "population.trace=lively", f"population.on_offline={on_offline}", "round.min_select=1"
        folder = simulate(tmp_path / deadline_s, *settings, f"round.deadline_s={deadline_s}", "rounds=1")
        return [(each.outcome, each.elapsed_s, each.outages) for each in events_of(folder, TaskEnded)]

    assert tasks("1e12") == tasks("3000") != []


@pytest.mark.parametrize("window_s", ["1e-6", "1e-300"])
def test_fedbuff_ends_its_rounds_under_any_window(tmp_path, window_s):
    folder = simulate(tmp_path, "algorithm.name=fedbuff", f"round.window_s={window_s}")
    assert [each.round for each in events_of(folder, RoundEnded)] == [1, 2]


def test_the_retries_that_fedbuff_skips_would_have_changed_nothing(tmp_path, monkeypatch):
    def history(name):
        settings = "algorithm.name=fedbuff", "round.window_s=0.07", "round.select=90", "algorithm.buffer=30"
        folder = simulate(tmp_path / name, *settings, "population.trace=lively", "population.start_s=7.7")
        return [(each.device, each.start_s, each.outcome) for each in events_of(folder, TaskEnded)]

    skipping = history("skipping")
    monkeypatch.setattr("fedrig_core.devices.population.Population.unchanged_until_s", lambda *_: 0.0)
    assert skipping == history("every retry")


@given(st.floats(0, 1e6), st.floats(1e-9, 100) | st.sampled_from([3 * 2.0**-34]), st.floats(0, 3000))
def test_a_later_retry_is_the_float_that_adding_windows_gives(retry_s, window_s, windows):
    from_s, expected_s = retry_s + windows * window_s, retry_s
    while expected_s < from_s:
        expected_s += window_s
    places = Places(window_s, [], 1, retry_s)
    assert (places.first_retry_s(from_s), places.first_retry_s(math.inf)) == (expected_s, math.inf)


@pytest.mark.parametrize(("period_s", "words"), [(2e-7, "more than 1,000 outages"), (2e-300, "too short")])
def test_a_trace_that_flickers_is_refused(tmp_path, monkeypatch, period_s, words):
    monkeypatch.setattr(outage_finder, "MAX_OUTAGES_PER_ROUND", 1000)
    (tmp_path / "trace.csv").write_text(f"device,start_s,end_s,period_s\na,0,{period_s * 0.9},{period_s}")
    with pytest.raises(InputError, match=words):
        simulate(tmp_path / "run", f"population.trace={tmp_path / 'trace.csv'}", "rounds=20")


def test_a_shuffle_that_would_take_many_gigabytes_is_refused(tmp_path):
    settings = "fleet.timing_only=false", "population.scenario=U", "data.devices=1000", "round.select=1000"
    with pytest.raises(InputError, match="would shuffle"):
        simulate(tmp_path, *settings, "training.epochs=10000", "training.batch_size=1", "fleet.cores=1")


def test_real_loss_in_scaled_time_is_refused_before_any_container_starts(tmp_path):
    (tmp_path / "link.toml").write_text("[links.own]\ndownlink_mbps = 8\nuplink_mbps = 8\nloss = 0.01")
    own = f"population.profiles={tmp_path / 'link.toml'}", "population.uniform_link=own"
    request = Request("demo", (*own, "population.scenario=U", "fleet.speed=8"), tmp_path / "run")
    with pytest.raises(InputError, match="'own' loses packets, and TCP's timers do not scale"):
        run_in_containers(request, port=0)


def test_more_workers_than_memory_holds_are_not_started(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "LEAST_PROCESS_BYTES", 10**15)
    with pytest.raises(InputError, match=r"fleet.workers asks for 8 processes"):
        run_locally(Request("demo", out=tmp_path / "run"), port=0)
    assert not (tmp_path / "run").exists()
