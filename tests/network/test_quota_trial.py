"""The trial of a CPU quota before a run, with stand-ins for the quota helper and the worker's cgroup."""

from contextlib import ExitStack

import pytest

from fedrig.launch.common import Request
from fedrig_client import pacing
from fedrig_client.cgroup import CpuLimit
from fedrig_server.fleets import enforcement
from fedrig_server.quotas.client import QuotaClient
from tests.fleets.worker_thread import starter
from tests.runs import SMALL, serve_with, summary_of


@pytest.mark.parametrize("cgroup_shows_it", [True, False])
def test_a_quota_counts_only_if_the_workers_cgroup_shows_it(tmp_path, monkeypatch, cgroup_shows_it):
    percents = []

    class Helper(QuotaClient):
        def __init__(self, address): ...
        async def set_memory(self, hostname, limit_bytes): ...
        async def close(self): ...

        delay_s, _unsettled = 0.0, frozenset()

        async def set(self, hostname, percent):
            percents.append(percent)

    def read_cpu_limit():
        return CpuLimit(percents[-1] / 100 if cgroup_shows_it and percents[-1] else None, 0.0)

    monkeypatch.setattr(enforcement, "QuotaClient", Helper)
    monkeypatch.setattr(pacing, "read_cpu_limit", read_cpu_limit)
    one = "data.devices=1", "round.select=1", "rounds=1", "fleet.cores=1"
    request = Request("synthetic", (*SMALL, *one), tmp_path / "run")
    deployment = enforcement.Deployment(quota_helper="stand-in")
    with ExitStack() as stack:
        serve_with(request, deployment, start_workers=starter(stack))

    summary = summary_of(tmp_path / "run")
    assert percents[:3] == [None, 50, None]  # any old quota is lifted, and so is the trial's
    assert summary["enforcement"]["cpu"] == ("cgroup" if cgroup_shows_it else "pacing")
    assert any("cgroup does not show it" in text for text in summary["warnings"]) != cgroup_shows_it
