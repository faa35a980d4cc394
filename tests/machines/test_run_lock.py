"""Two writers of one run, on a mount that does not pass file locks on."""

import os

import filelock
import pytest

from fedrig_core.errors import InputError
from fedrig_server import resuming, run_lock


@pytest.fixture(autouse=True)
def _locks_always_succeed(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.setattr(filelock.FileLock, "acquire", lambda lock: None)


def test_a_run_that_is_going_is_refused_until_it_ends(tmp_path):
    with resuming.lock(tmp_path):
        for _ in range(2):  # a refusal leaves the heartbeat alone
            with pytest.raises(InputError, match="still going"):
                resuming.lock(tmp_path)
    assert list((tmp_path / "work").iterdir()) == []
    resuming.lock(tmp_path).release()


@pytest.mark.parametrize("left", [b"linux:a-container\n7\n1", b"", b"\0\xff"])
def test_the_heartbeat_of_a_killed_run_is_taken_over_however_fresh(tmp_path, monkeypatch, left):
    monkeypatch.setattr(run_lock, "_SILENT_BEATS", 1)
    (heartbeat := tmp_path / "work" / "heartbeat").write_bytes(left)
    with resuming.lock(tmp_path):
        assert f"\n{os.getpid()}\n" in heartbeat.read_text()
