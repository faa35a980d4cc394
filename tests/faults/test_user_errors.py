"""An error in the user's code is one message that names their line, wherever and whenever it comes."""

import re
import subprocess

import pytest

from fedrig.studies.definition import load_study
from fedrig.studies.design import lay_out
from fedrig.studies.execution import execute_run
from tests.runs import FEDRIG, summary_of

# `trouble(place)` fails once the file `late` exists, which the algorithm makes in round 3.
FILE = """\
import asyncio, concurrent.futures, os, pathlib, sys
import torch, fedrig

LATE = pathlib.Path({late!r})

def trouble(place):
    if place == {place!r} and LATE.exists():
        {statement}

class Net(torch.nn.Linear):
    def forward(self, x):
        trouble("training" if self.training else "evaluation")
        return super().forward(x)

    def state_dict(self, *arguments, **options):
        trouble("state_dict")
        return super().state_dict(*arguments, **options)

def loss(outputs, targets):
    trouble("loss")
    return torch.nn.functional.cross_entropy(outputs, targets)

def metric(outputs, targets):
    trouble("metric")
    return outputs.mean()

def data():
    trouble("data")
    return {{f"d{{n}}": (torch.randn(20, 3), torch.arange(20) % 2) for n in range(2)}}

task = fedrig.Task(model=lambda: Net(3, 2), data=data, loss=loss, metrics={{"mean": metric}})

class Rule(fedrig.FedAvg):
    def __init__(self, experiment):
        trouble("__init__")
        super().__init__(experiment)

    def broadcast(self, model, round_number):
        if round_number == 3:
            LATE.touch()
        return super().broadcast(model, round_number)

    def reply(self, *arguments):
        trouble("reply")
        return super().reply(*arguments)

    def combine(self, *arguments):
        trouble("combine")
        return super().combine(*arguments)
"""
BOOM, EXIT = "raise RuntimeError('boom')", "it tried to exit with 0"
STATEMENTS = {
    "sys.exit(0)": EXIT,
    "os._exit(0)": EXIT,
    "open('/no/such/file')": "FileNotFoundError",
    "raise EOFError": "EOFError",
    "raise concurrent.futures.CancelledError": "CancelledError",
    "raise asyncio.CancelledError": "CancelledError",
}


def write(folder, place, statement):
    (folder / "mine.py").write_text(FILE.format(late=str(folder / "late"), place=place, statement=statement))
    (folder / "experiment.toml").write_text('task = "mine.py"\nalgorithm.name = "mine.py"\nrounds = 4')
    return "run", str(folder / "experiment.toml"), "--port=0", f"--out={folder / 'run'}"


@pytest.mark.parametrize(
    ("place", "statement", "words"),
    [
        *(
            (place, BOOM, "RuntimeError: boom")
            for place in ("training", "evaluation", "loss", "metric", "reply", "combine", "state_dict")
        ),
        *(("training", statement, words) for statement, words in STATEMENTS.items()),
    ],
)
def test_a_late_error_in_the_simulator(fedrig, tmp_path, place, statement, words):
    status, message = fedrig(*write(tmp_path, place, statement), "--on=sim")
    assert status == 1
    assert re.fullmatch(
        rf"Error: \S+mine.py, line 8: {words}.* --resume carries on after round .*\n", message
    )
    summary = summary_of(tmp_path / "run")
    assert summary["status"] == "failed" and summary["rounds_succeeded"] >= 2


@pytest.mark.parametrize("place", ["data", "__init__", "training", "combine"])
@pytest.mark.parametrize("statement", ["raise EOFError", "os._exit(0)"])
def test_an_error_at_the_start_is_bad_input(fedrig, tmp_path, place, statement):
    (tmp_path / "late").touch()
    status, message = fedrig(*write(tmp_path, place, statement), "--on=sim")
    assert status == 2
    assert re.fullmatch(rf"Error: \S+mine.py, line 8: {STATEMENTS[statement]}.*\n", message)


def test_an_error_outside_the_users_lines_names_their_file_and_saves_its_traceback(fedrig, tmp_path):
    arguments = write(tmp_path, "combine", "pass")
    hook = '        trouble("combine")\n'
    code = (tmp_path / "mine.py").read_text().replace(hook, "        if LATE.exists(): return None\n")
    (tmp_path / "mine.py").write_text(code)
    status, message = fedrig(*arguments, "--on=sim")
    assert status == 1
    assert re.fullmatch(r"Error: While running \S+mine.py.*traceback.txt\.\n", message)
    assert "Traceback (most recent call last)" in (tmp_path / "run/traceback.txt").read_text()


def test_a_sweep_names_the_line_and_no_flag_that_it_lacks(tmp_path):
    write(tmp_path, "combine", BOOM)
    (tmp_path / "study.toml").write_text('experiments = "experiment.toml"')
    [spec] = lay_out(load_study(str(tmp_path / "study.toml"))).specs.values()
    error = execute_run(spec, tmp_path / "runs").error
    assert re.fullmatch(r"\S+mine.py, line 8: RuntimeError: boom\. The traceback is in \S+", error)


def test_an_error_that_asyncio_would_lose_ends_a_networked_run(tmp_path):
    (tmp_path / "late").touch()
    statement = "if 'worker' in sys.argv: raise KeyboardInterrupt"
    command = [*FEDRIG, *write(tmp_path, "training", statement), "--on=local", "--set=fleet.workers=1"]
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=280)
    assert done.returncode == 1
    assert re.fullmatch(r"Error: .*mine.py, line 8: KeyboardInterrupt\.\n", done.stderr)


def test_an_exit_on_a_worker_ends_the_run_as_in_the_simulator(tmp_path):
    settings = "--on=local", "--set=fleet.workers=1", "--set=fleet.speed=100"
    command = [*FEDRIG, *write(tmp_path, "training", "os._exit(0)"), *settings]
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=280)
    assert done.returncode == 1
    assert re.fullmatch(
        rf"Error: A worker failed: \S+mine.py, line 8: {EXIT}.* after round 2\.\n", done.stderr
    )
