"""On Windows, Ctrl-C takes effect only when a wait ends. So the main thread never waits long."""

import os
import subprocess
import sys
import threading
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future

import pytest

from fedrig.launch.compose import ComposeProject
from fedrig_server import waiting
from tests.fleets.workers import Workers


def test_no_run_waits_long_for_a_future(tmp_path, monkeypatch):
    timeouts_s, real_wait = [], threading.Condition.wait

    def wait(condition, timeout=None):
        callers = sys._getframe(1), sys._getframe(2)
        is_for_a_future = any(each.f_globals["__name__"] == "concurrent.futures._base" for each in callers)
        if is_for_a_future and threading.current_thread() is threading.main_thread():
            timeouts_s.append(timeout)
        return real_wait(condition, timeout)

    monkeypatch.setattr(threading.Condition, "wait", wait)
    with Workers(1) as workers:
        for fleet, devices in (("live", 1), ("pooled", 2)):
            timeouts_s.clear()
            size = f"data.devices={devices}", "round.select=1", "rounds=1", "fleet.workers=1"
            assert workers.run(tmp_path / fleet, *size)["fleet"] == fleet
            assert timeouts_s and all(each is not None and each <= 1 for each in timeouts_s)


def test_the_slices_add_up_to_the_wait_that_was_asked_for(monkeypatch):
    monkeypatch.setattr(waiting, "_SLICE_S", 0.001)
    early, late, never = Future(), Future(), Future()
    early.set_result(1)
    assert waiting.wait_for_futures([early, never], None, FIRST_COMPLETED) == {early}
    assert waiting.wait_for_futures([early, never], 0.01) == {early}
    threading.Timer(0.05, late.set_result, [2]).start()
    assert waiting.wait_for_futures([early, late]) == {early, late}
    never.cancel()
    with pytest.raises(CancelledError):
        waiting.result_of(never)


@pytest.mark.skipif(os.name == "nt", reason="the stand-in for docker is a shell script")
def test_a_long_build_is_waited_for_in_slices_and_its_output_is_whole(tmp_path, monkeypatch):
    (tmp_path / "docker").write_text("#!/bin/sh\necho a; until [ -e go ]; do sleep 0.01; done; echo b\n")
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    real_communicate = subprocess.Popen.communicate

    def communicate(process, timeout):
        try:
            return real_communicate(process, timeout=timeout)
        finally:
            (tmp_path / "go").touch()

    monkeypatch.setattr(subprocess.Popen, "communicate", communicate)
    assert ComposeProject(tmp_path, {}).call("build") == "a\nb"
