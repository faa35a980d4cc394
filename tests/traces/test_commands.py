import json
import pickle
import tomllib

import numpy as np
import pytest
from typer.testing import CliRunner

from fedrig.commands.trace import app
from fedrig_core.errors import InputError
from fedrig_core.loading.files import load_experiment
from fedrig_core.traces.catalog import load_trace
from tests.traces.sources import WRITERS

DEVICES = {"1": [[0, 3600], [84600, 86400]], "2": [[1800, 9000]], "3": []}


@pytest.fixture
def trace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "source").write_bytes(WRITERS["interval JSON"](DEVICES, None))

    def trace(*words):
        result = CliRunner().invoke(app, [str(word) for word in words], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return trace


def test_the_figures_of_a_small_trace(trace):
    trace("import", "source", "--out", "a.csv")
    figures = json.loads(trace("stats", "a.csv", "--json"))
    assert (figures["devices"], figures["sessions"], figures["session_s"]["p50"]) == (3, 3, 3600)
    assert figures["online_share"] == pytest.approx(12600 / 86400 / 3)
    assert figures["online_share_by_hour"] == pytest.approx([1.5 / 3, 1 / 3, 0.5 / 3, *[0] * 20, 0.5 / 3])
    # Device 1 is online through the seam, so each device loses only its last half hour.
    assert figures["persistence_30min"] == pytest.approx(1 - 2 * 1800 / 12600)


def test_two_traces_side_by_side(trace, tmp_path):
    trace("import", "source", "--out", "$a^$.csv")
    rows = trace("stats", "$a^$.csv", "lively", "--plot", "both.svg").splitlines()
    assert rows[1].split() == ["Devices", "3", "100"]
    assert "$a^$.csv: 4.9% online" in (tmp_path / "both.svg").read_text(encoding="utf-8")
    _, lively = json.loads(trace("stats", "$a^$.csv", "lively", "--json"))
    assert lively["online_share_by_hour"] == [pytest.approx(lively["online_share"]), *[None] * 23]


def test_nothing_is_overwritten_unasked(trace, tmp_path):
    (tmp_path / "a.csv").write_text("mine")
    for words in (["import", "source"], ["generate"]):
        with pytest.raises(InputError, match="exists already"):
            trace(*words, "--out", "a.csv")
    with pytest.raises(InputError, match="also the file to read"):
        trace("import", "source", "--out", "source", "--force")
    with pytest.raises(InputError, match="has no header"):
        trace("import", __file__, "--out", "a.csv", "--force")
    with pytest.raises(InputError, match="Cannot write"):
        trace("import", "source", "--out", "a.csv/b.csv")
    assert (tmp_path / "a.csv").read_text() == "mine"
    trace("import", "source", "--out", "a.csv", "--force")
    assert load_trace("a.csv", 1).names == ["1", "2", "3"]
    assert {path.name for path in tmp_path.iterdir()} == {"a.csv", "source"}


@pytest.mark.parametrize("kind", ["FLASH", "FedScale"])
def test_a_run_asks_for_an_import(tmp_path, kind):
    (tmp_path / "raw").write_bytes(WRITERS[kind](DEVICES, 86400))
    with pytest.raises(InputError, match="fedrig trace import"):
        load_trace(str(tmp_path / "raw"), 1)


def test_generate_gives_what_was_asked(trace):
    options = ["--online-share", 0.2, "--session-median-s", 600, "--session-p90-s", 2000, "--rhythm", "day"]
    for name in ("a.csv", "a.toml"):
        trace("generate", *options, "--devices", 500, "--days", 2, "--seed", 4, "--out", name)
    figures, of_recipe = json.loads(trace("stats", "a.csv", "a.toml", "--seed", 4, "--json"))
    assert figures == of_recipe
    assert (figures["devices"], figures["longest_period_s"]) == (500, 172800)
    found = figures["online_share"], figures["session_s"]["p50"], figures["session_s"]["p90"]
    assert found == pytest.approx((0.2, 600, 2000), rel=0.05)
    assert figures["online_share_by_hour"][14] / figures["online_share_by_hour"][2] == pytest.approx(
        2, abs=0.3
    )


def test_generate_starts_from_a_recipe_and_refuses_nonsense(trace):
    trace("generate", "lively", "--out", "a.csv")
    assert np.array_equal(load_trace("a.csv", 1).edges_s, load_trace("lively", 1).edges_s)
    with pytest.raises(InputError, match="online_share = 30"):
        trace("generate", "--online-share", 30, "--out", "b.csv")
    with pytest.raises(InputError, match="24 numbers"):
        trace("generate", "--rhythm", "1,2", "--out", "b.csv")


def test_capacities_become_a_population(trace, tmp_path):
    from fedrig_core.devices.population import Population

    # The slower a device, the slower its link.
    devices = {n: {"computation": n * 1.0, "communication": np.float64(1e6 / n)} for n in range(1, 401)}
    (tmp_path / "capacity").write_bytes(pickle.dumps(devices | {0: {"computation": 0.0, "communication": 1}}))
    with pytest.raises(InputError, match=r"--out p\.toml"):
        trace("import", "capacity", "--out", "p.csv")
    report, _, keys = trace("import", "capacity", "--out", "p.toml").partition("[population]:")
    assert "Dropped 1 device" in report
    assert tomllib.loads(keys)["scenario"] == "DH"
    (tmp_path / "e.toml").write_text(f'task = "digits"\n[population]{keys}')
    population = Population(load_experiment("e.toml", ["round.deadline_s=60"]), np.full(200, 10))
    assert set(population.class_counts.values()) == {20}
    assert population.classes["fedscale-10"].step_ms["femnist"].mean == 380.5 * 3 * 10
    slowest = [
        link
        for name, link in zip(population.class_of, population.link_of, strict=True)
        if name == "fedscale-10"
    ]
    assert all(1000 / 400 <= population.links[link].uplink_mbps.mean <= 1000 / 361 for link in slowest)


def test_a_real_dirty_trace_imports_and_drives_a_run(trace, tmp_path, shared_data):
    from fedrig.launch.common import Request
    from fedrig.launch.simulated import run_simulated
    from tests.runs import summary_of

    report = trace("import", shared_data / "traces" / "ready_strict.json", "--out", "ready.csv")
    assert "Dropped 4 intervals: the end is before" in report
    assert "Dropped 6,116 intervals: no length" in report
    figures = json.loads(trace("stats", "ready.csv", "--json"))
    assert figures["devices"] == 3477
    assert 2 * 86400 < figures["longest_period_s"] < 3 * 86400  # and not eight years
    assert figures["session_s"]["p50"] == 66
    keys = ["population.trace=ready.csv", "population.start_s=80000", "data.devices=200", "rounds=6"]
    keys += ["round.select=5", "round.min_select=3", "fleet.timing_only=true"]
    assert run_simulated(Request("demo", keys, tmp_path / "run"), port=None) == 0
    assert summary_of(tmp_path / "run")["rounds_succeeded"] > 0
    events = map(json.loads, (tmp_path / "run" / "events.jsonl").read_text(encoding="utf-8").splitlines())
    online = [event["online"] for event in events if event["event"] == "cohort_selected"]
    assert len(online) == 6
    assert all(5 <= count <= 50 for count in online)
