"""Ctrl-C stops a run, whatever the user's code is doing."""

import os
import signal
import subprocess
import sys
import textwrap
import time

import pytest

from fedrig.launch import processes
from fedrig.launch.common import Request
from fedrig.launch.simulated import run_simulated
from fedrig_core.learning.cores import usable_cores
from fedrig_server.interrupts import interruptible
from tests.runs import FEDRIG, summary_of, wait_for

pytestmark = pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")

STUCK_MODEL = """
import pathlib, threading, time
import torch, fedrig

class Net(torch.nn.Linear):
    def forward(self, x):
        mark = pathlib.Path({mark!r})
        if mark.with_name("run").exists() and threading.current_thread() is not threading.main_thread():
            mark.touch()
            time.sleep(10**6)
        time.sleep(0.01)
        return super().forward(x)

def data():
    return {{f"d{{n}}": (torch.randn(50, 3), torch.randint(2, (50,))) for n in range(4)}}

task = fedrig.Task(model=lambda: Net(3, 2), data=data, loss=lambda out, y: out.square().mean())
"""
# It has changed the server's state by the time that it gets stuck.
STUCK_RULE = """
import os, signal, time
import torch, fedrig

class Counting(fedrig.FedAvg):
    def combine(self, x, replies, population_weight):
        count = self.server_state["count"] = self.server_state.get("count", torch.zeros(())) + 1
        if count == 3 and (trouble := os.environ.get("TROUBLE")):
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(10**6)
        return super().combine(x, replies, population_weight) + count / 100
"""
FORGETFUL_RULE = """
import os, signal, time
import fedrig

class Forgetful(fedrig.FedAvg):
    def broadcast(self, model, round_number):
        try:
            if round_number == 2:
                os.kill(os.getpid(), signal.SIGINT)
                time.sleep(0.1)
        except:
            pass
        return super().broadcast(model, round_number)
"""
# Without PyTorch, so that each starts at once.
HOST = """
import contextlib, pathlib, sys, time
from fedrig_core.exiting import exit_process
from fedrig_core import exiting
from fedrig_core.frames import add_user_folder
from fedrig_server import interrupts

interrupts.ABANDON_AFTER_S, interrupts.EXIT_AFTER_S, exiting.THREAD_WAIT_S = 1, 2, 0.1
interrupts.KILL_AFTER_S = 1
add_user_folder(pathlib.Path.cwd())
sys.path.insert(0, str(pathlib.Path.cwd()))
try:
    with interrupts.interruptible():
        import mine
        if thread := getattr(mine, "awaited", None):
            with contextlib.suppress(KeyboardInterrupt):
                time.sleep(600)
            thread.join()  # as a pool of threads does when it closes
        interrupts.stop_if_interrupted()
except KeyboardInterrupt:
    exit_process(130)
exit_process(0)
"""
STUBBORN = {
    "catches everything": """
        while True:
            try:
                ready(); time.sleep(600)
            except BaseException:
                pass
    """,
    "has a handler of its own": "signal.signal(signal.SIGINT, lambda *_: None); ready(); time.sleep(600)",
    "is in native code": "ready(); hashlib.pbkdf2_hmac('sha256', b'', b'', 2**31 - 1)",
    "fedrig waits for": "(awaited := threading.Thread(target=lambda: time.sleep(600))).start(); ready()",
    "leaves a thread": "threading.Timer(600, print).start(); ready(); time.sleep(600)",
}


def hosting(folder, code):
    head = "import hashlib, signal, threading, time\ndef ready(): print(flush=True)\n"
    (folder / "mine.py").write_text(head + textwrap.dedent(code))
    pipe = subprocess.PIPE
    return subprocess.Popen([sys.executable, "-c", HOST], cwd=folder, stdin=pipe, stdout=pipe)


def status_of(process):
    try:
        return process.wait(120)
    finally:
        process.kill()


@pytest.mark.parametrize("code", STUBBORN.values(), ids=STUBBORN)
def test_one_signal_stops_code_that(tmp_path, code):
    with hosting(tmp_path, code) as process:
        process.stdout.readline()
        time.sleep(0.2)  # so that it is past ready()
        process.send_signal(signal.SIGINT)
        assert status_of(process) == 130


@pytest.mark.parametrize("is_sweeps_job", [False, True])
def test_code_that_keeps_the_interpreter_lock_is_killed(tmp_path, monkeypatch, capfd, is_sweeps_job):
    monkeypatch.setattr(processes, "_SIGNAL_AFTER_S", 0)
    with hosting(tmp_path, "ready(); sum(range(10**15))") as process:
        process.stdout.readline()
        time.sleep(0.2)
        if is_sweeps_job:
            processes.dismiss(process)
        else:
            process.send_signal(signal.SIGINT)
        assert status_of(process) == -signal.SIGKILL
    assert "stuck in a call that Python cannot interrupt" in capfd.readouterr().err


def test_another_signal_is_no_reason_to_kill_it(tmp_path):
    code = """
        import ctypes, os
        signal.signal(signal.SIGUSR1, lambda *_: None)
        ctypes.PyDLL(None).system(f"kill -USR1 {os.getpid()}; sleep 2".encode())  # PyDLL keeps the lock
    """
    with hosting(tmp_path, code) as process:
        assert status_of(process) == 0


def test_a_pool_that_the_users_code_terminates_is_no_interrupt(tmp_path):
    code = """
        import multiprocessing
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))
        child.start(); time.sleep(0.2); child.terminate(); child.join(); time.sleep(0.2)
        threading.Timer(600, print).start()
    """
    with hosting(tmp_path, code) as process:
        assert status_of(process) == 0


@pytest.mark.skipif(usable_cores() < 2, reason="needs two cores")
def test_a_model_that_is_stuck_on_another_core_is_left_behind(tmp_path):
    (tmp_path / "mine.py").write_text(STUCK_MODEL.format(mark=str(tmp_path / "stuck")))
    (tmp_path / "experiment.toml").write_text('task = "mine.py"\nrounds = 1000\nfleet.cores = 2')
    command = [*FEDRIG, "run", "experiment.toml", "--on=sim", "--port=0", "--out=run"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as process:
        wait_for(lambda: (tmp_path / "stuck").exists() or process.poll() is not None)
        process.send_signal(signal.SIGINT)
        assert status_of(process) == 130
    assert summary_of(tmp_path / "run")["status"] == "interrupted"


def simulate(folder, out):
    settings = f"algorithm.name={folder / 'rule.py'}", "rounds=4", "model=logistic", "population.scenario=U"
    with interruptible():
        return run_simulated(Request("demo", settings, folder / out, resume=True), port=None)


def test_a_stuck_aggregation_is_given_up_and_none_of_it_is_saved(tmp_path, monkeypatch, capfd):
    (tmp_path / "rule.py").write_text(STUCK_RULE)
    assert simulate(tmp_path, "whole") == 0
    with monkeypatch.context() as patch:
        patch.setenv("TROUBLE", "yes")
        patch.setattr("fedrig_server.interrupts.ABANDON_AFTER_S", 1)
        assert simulate(tmp_path, "run") == 130
    assert "rule.py, line 10, which does not stop" in capfd.readouterr().err
    assert simulate(tmp_path, "run") == 0
    assert summary_of(tmp_path / "run")["model_sha256"] == summary_of(tmp_path / "whole")["model_sha256"]


def test_an_interrupt_that_a_bare_except_catches_ends_the_run_after_that_round(tmp_path):
    (tmp_path / "rule.py").write_text(FORGETFUL_RULE)
    assert simulate(tmp_path, "run") == 130
    assert summary_of(tmp_path / "run")["rounds_succeeded"] == 2
