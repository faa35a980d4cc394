"""On a Mac, only F_FULLFSYNC empties the drive's cache."""

import errno
import os
import sys
from types import SimpleNamespace

import pytest

from fedrig_core.durable import replace_file
from fedrig_core.record.log import EventLog

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it has no fcntl")


@pytest.mark.parametrize(("is_supported", "expected"), [(True, ["full"]), (False, ["full", "fsync"])])
def test_a_mac_is_asked_for_a_full_sync_first(tmp_path, monkeypatch, is_supported, expected):
    calls = []

    def fcntl(descriptor, command):
        calls.append(command)
        if not is_supported:
            raise OSError(errno.ENOTSUP, "Operation not supported")

    monkeypatch.setitem(sys.modules, "fcntl", SimpleNamespace(F_FULLFSYNC="full", fcntl=fcntl))
    monkeypatch.setattr(os, "fsync", lambda descriptor: calls.append("fsync"))
    replace_file(tmp_path / "checkpoint", b"weights")
    assert calls == expected * 2  # the file, and its folder
    log = EventLog(tmp_path, [])
    log.flush()
    log.close()
    assert calls == expected * 3
