import asyncio
import io
import json
import re
import signal
import socket
from contextlib import redirect_stdout

import numpy as np
import psutil
import pytest

import fedrig
from fedrig.api.running import _settings
from fedrig_core.loading.files import load_experiment

SMALL = {"data.devices": 5, "round": {"select": 4, "min_select": 1}, "population.scenario": "U"}


def test_a_run_from_a_thread_beside_an_event_loop_leaves_only_its_folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FORCE_COLOR", "1")  # as in Jupyter
    children = psutil.Process().children()
    run = asyncio.run(asyncio.to_thread(fedrig.run, "synthetic", overrides=SMALL | {"rounds": np.int64(2)}))
    assert [run.folder] == list(tmp_path.glob("runs/*-synthetic"))
    assert run.summary == json.loads((run.folder / "summary.json").read_text())
    assert (run.summary["fleet"], run.rounds["accepted"].tolist()) == ("simulated", [4, 4])
    shown = capsys.readouterr().out
    assert "round 2/2" in shown
    assert "\x1b" not in shown
    socket.create_server(("127.0.0.1", int(re.search(r"127.0.0.1:(\d+)", shown)[1]))).close()
    assert psutil.Process().children() == children


def test_an_interrupt_keeps_the_results_and_is_raised_again(tmp_path):
    class Impatient(io.StringIO):
        def write(self, text):
            if "round " in text:  # again and again
                signal.raise_signal(signal.SIGINT)

    with redirect_stdout(Impatient()), pytest.raises(KeyboardInterrupt) as caught:
        fedrig.run("synthetic", overrides=SMALL | {"rounds": 10**6}, out=tmp_path / "my run")
    assert repr(str(tmp_path / "my run")) in caught.value.__notes__[0]
    run = fedrig.load_run(tmp_path / "my run")
    assert (run.summary["status"], len(run.rounds) > 0, "bias" in run.state_dict()) == (
        "interrupted",
        True,
        True,
    )


def test_a_bad_experiment_raises_and_leaves_no_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(fedrig.InputError, match="Did you mean 'select'"):
        fedrig.run(overrides={"round.selct": 2})
    assert list(tmp_path.glob("runs/*")) == []


def test_a_port_variable_that_is_no_port_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDRIG_PORT", "eighty")
    with pytest.raises(fedrig.InputError, match="FEDRIG_PORT is 'eighty', which is not a port"):
        fedrig.run(out=tmp_path / "run")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"on": "simm"}, "Did you mean 'sim'"),
        ({"overrides": ["rounds=2"]}, "not a mapping"),
        ({"overrides": {"rounds=2": 3}}, "not a key"),
        ({"overrides": {"task": object()}}, "goes in a file"),
        ({"experiment": {"task": "mnist"}}, "not a path"),
        ({"out": 3}, "not a path"),
    ],
)
def test_bad_arguments_are_refused(arguments, words):
    with pytest.raises(fedrig.InputError, match=words):
        fedrig.run(**arguments)


def test_pythons_values_arrive_as_they_were_meant(tmp_path):
    trace, name = tmp_path / 'my "trace" é.csv', "a.b 😀"
    overrides = {
        "round": {"deadline_s": np.float64(1e-5), "select": None},
        "population": {"mix": {name: np.float32(0.5), "m": 0.5}, "links": ("none", "1")},
        "population.trace": trace,
        "fleet.gpu": np.False_,
    }
    experiment = load_experiment("demo", list(_settings(overrides)))
    rules, population = experiment.round, experiment.population
    assert (rules.deadline_s, rules.select, experiment.fleet.gpu) == (1e-5, None, False)
    assert rules.window_s == load_experiment("demo").round.window_s != type(rules)().window_s
    assert (population.mix, population.links) == ({name: 0.5, "m": 0.5}, ["none", "1"])
    assert population.trace == str(trace)
