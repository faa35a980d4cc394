"""A run records the versions, the processor and the TCP settings, and says when they change."""

import importlib.metadata
import json
import platform
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from typer.testing import CliRunner

import fedrig
from fedrig.cli import app
from fedrig.launch.common import Request
from fedrig.launch.repetition import warn_of_changes
from fedrig.launch.simulated import run_simulated
from fedrig.studies.definition import load_study
from fedrig.studies.design import lay_out
from fedrig.studies.execution import execute_run
from fedrig.studies.folder import StudyFolder
from fedrig.studies.sweep import sweep
from fedrig_core.experiment.schema import Experiment
from fedrig_core.record import environment
from fedrig_core.record.events import RunCreated, RunResumed
from fedrig_core.record.log import EventLog
from fedrig_core.record.user_packages import describe_packages
from fedrig_server import run_opening
from tests.runs import events_of, interrupt_after, simulate_with, summary_of

SMALL = "model=logistic", "rounds=3", "population.scenario=DH", "round.min_select=1", "population.trace=none"
CONGESTION_CONTROL = Path("/proc/sys/net/ipv4/tcp_congestion_control")


def stopped_after_round_one(folder):
    assert simulate_with(Request("demo", SMALL, folder), [interrupt_after(1)])
    return folder


def test_the_first_event_and_the_summary_hold_the_environment(tmp_path):
    run_simulated(Request("demo", SMALL, tmp_path), port=None)
    recorded = events_of(tmp_path, RunCreated)[0].environment
    assert summary_of(tmp_path)["environment"] == recorded
    assert {key: recorded[key] for key in ("fedrig", "python", "torch", "numpy", "flwr")} == {
        **{"fedrig": fedrig.__version__, "python": platform.python_version(), "torch": torch.__version__},
        **{"numpy": np.__version__, "flwr": importlib.metadata.version("flwr")},
    }
    assert recorded["processor"]
    if CONGESTION_CONTROL.exists():
        assert recorded["tcp_congestion_control"] == CONGESTION_CONTROL.read_text().strip()


def test_an_apps_packages_are_its_dependencies_and_what_it_imports(tmp_path):
    app_folder = tmp_path / "inputs" / "app"
    app_folder.mkdir(parents=True)
    (app_folder / "pyproject.toml").write_text(
        'project.dependencies = ["pillow", "flwr", "not-installed-here"]\n'
        'tool.flwr.app.components = { serverapp = "a:server", clientapp = "a:client" }'
    )
    (app_folder / "a.py").write_text(
        "import os, pandas as pd, yaml  # , rich\nfrom . import typer\nif x:\n    from psutil.a import b"
    )
    expected = {name: importlib.metadata.version(name) for name in ("pandas", "pillow", "psutil")}
    found = describe_packages(Experiment(task=str(app_folder)), tmp_path)
    assert found == expected | {"yaml": yaml.__version__}


def test_a_repeat_is_compared_by_its_own_record_as_a_containers_differs_from_this_process(tmp_path, capsys):
    run_simulated(Request("demo", SMALL, tmp_path / "here"), port=None)
    here = events_of(tmp_path / "here", RunCreated)[0]
    in_container = replace(here, environment=here.environment | {"torch": "2.9.0"})
    (tmp_path / "experiment.toml").touch()
    with closing(EventLog(tmp_path, [])) as log:
        log.record(in_container)
    listen = warn_of_changes(str(tmp_path / "experiment.toml"))
    listen(in_container)
    assert "in place of" not in capsys.readouterr().out
    listen(here)
    assert f"with torch {torch.__version__} in place of 2.9.0. Its" in capsys.readouterr().out


def test_workers_are_listed_by_kind_and_only_where_they_differ():
    same = environment.describe_environment()
    older, board = same | {"torch": "2.9.0"}, same | {"machine": "riscv", "processor": "x" * 999, "a": "b"}
    assert environment.worker_differences([same, older, older, board, {}]) == [
        {"torch": "2.9.0"},
        {"machine": "riscv", "processor": "x" * 200},
    ]


@pytest.mark.parametrize(
    ("version", "recorded", "said"),
    [
        ("0.1.0", {}, f"fedrig {fedrig.__version__} in place of 0.1.0. The manual"),
        (fedrig.__version__, {"torch": "2.9.0"}, f"torch {torch.__version__} in place of 2.9.0. Its numbers"),
        (fedrig.__version__, {"processor": "Zilog Z80"}, "in place of Zilog Z80. Its numbers"),
        (fedrig.__version__, {"system": "another kernel"}, None),
    ],
)
def test_a_run_resumed_with_other_arithmetic_says_so(tmp_path, monkeypatch, version, recorded, said):
    with monkeypatch.context() as earlier:
        earlier.setattr(run_opening, "__version__", version)
        earlier.setattr(run_opening, "describe_environment", lambda: recorded)
        stopped_after_round_one(tmp_path)
    assert run_simulated(Request("demo", SMALL, tmp_path, resume=True), port=None) == 0
    assert [said in text for text in summary_of(tmp_path)["warnings"]] == [True] * bool(said)
    assert events_of(tmp_path, RunResumed)[0].environment == environment.describe_environment()


def test_a_sweep_says_when_it_reuses_another_versions_results(tmp_path, capsys):
    study = (
        'experiments = "demo"\nseeds = [1, 2, 3]\nscenarios = ["U"]\nset = { model = "logistic", rounds = 1 }'
    )
    (tmp_path / "study.toml").write_text(study)
    work, folder = lay_out(load_study(str(tmp_path / "study.toml"))), StudyFolder(tmp_path / "study")
    for _ in range(2):
        sweep(work, folder, lambda specs: (execute_run(spec, folder.runs) for spec in specs))
    shown = capsys.readouterr().out
    assert "another version" not in shown and shown.count("Step times are estimates in 3 of the runs") == 2

    for path in sorted((folder.path / "results").iterdir())[:2]:
        stored = json.loads(path.read_text())
        stored["summary"]["fedrig_version"] = "0.1.0"
        path.write_text(json.dumps(stored))
    sweep(work, folder, execute=None)
    assert capsys.readouterr().out.count("reuses results of another version: 2 by fedrig 0.1.0.") == 1


@pytest.mark.parametrize("is_measured", [False, True])
def test_the_terminal_says_when_step_times_are_estimates(tmp_path, is_measured):
    row = "digits" if is_measured else "femnist"
    (tmp_path / "classes.toml").write_text(f"[classes.m]\nstep_ms.{row} = 1")
    keys = (
        "rounds=1",
        "model=logistic",
        "population.scenario=U",
        f"population.profiles={tmp_path}/classes.toml",
    )
    arguments = "run", "--on=sim", "--port=0", f"--out={tmp_path / 'run'}", *(f"--set={key}" for key in keys)
    output = CliRunner().invoke(app, arguments, catch_exceptions=False).output
    assert summary_of(tmp_path / "run")["step_time_is_estimate"] != is_measured
    assert output.count("Step times are estimates") == (not is_measured)
