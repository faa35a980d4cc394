"""Whole runs on a kernel that lacks a qdisc. The only tc on the path is a script that touches nothing."""

import os
from contextlib import ExitStack

import pytest

from fedrig.launch.common import Request
from fedrig_core.errors import ExperimentError
from fedrig_core.record.events import NetworkMeans, RunStarted, TaskEnded
from fedrig_server.fleets.deployment import Deployment
from tests.fleets.worker_thread import starter
from tests.runs import SMALL, events_of, serve_with, summary_of

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the stand-in for tc is a shell script")
TC = """#!/bin/sh
while read -r line; do
    case "$line" in *" %s"*) echo "Specified qdisc kind is unknown." >&2; exit 1;; esac
done
"""


@pytest.fixture
def run_without(tmp_path, monkeypatch):
    def run(qdisc, link, *overrides):
        (tmp_path / "tc").write_text(TC % qdisc)
        (tmp_path / "tc").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        (tmp_path / "link.toml").write_text(f"[links.own]\ndownlink_mbps = 0.01\nuplink_mbps = 0.01\n{link}")
        own = f"population.profiles={tmp_path / 'link.toml'}", "population.uniform_link=own"
        one = "data.devices=1", "round.select=1", "rounds=1", "fleet.speed=8"
        request = Request("synthetic", (*SMALL, *own, *one, *overrides), tmp_path / "run")
        serve_with(request, Deployment(shape_links=True), start_workers=starter(stack, shape_links=True))
        return tmp_path / "run"

    with ExitStack() as stack:  # the worker ends while the path still holds no other tc
        yield run


def test_without_tbf_the_link_is_paced_and_its_rate_is_on_record(run_without):
    summary = summary_of(folder := run_without("tbf", ""))
    assert summary["enforcement"]["link"] == "pacing"
    assert "not shaped by tc: tc says: Specified qdisc kind is unknown." in summary["warnings"][0]
    (task,) = events_of(folder, TaskEnded)
    assert (
        0 < task.downloaded_bytes / task.measured.download_s <= 1250 * 1.02
    )  # a busy machine only lowers it


def test_where_packets_cannot_be_delayed_the_model_paces_them_and_the_run_says_so(run_without):
    folder = run_without("htb", "latency_ms = 2000")
    (warning,) = [each for each in summary_of(folder)["warnings"] if "TCP model" in each]
    assert "tc says: Specified qdisc kind is unknown. Run 'fedrig doctor' to see how to fix this." in warning
    assert events_of(folder, RunStarted)[0].network == NetworkMeans(None, "computed", "cubic")


def test_a_run_that_insists_on_tc_is_refused_where_packets_cannot_be_delayed(run_without, tmp_path):
    with pytest.raises(
        ExperimentError, match="is not available for this run's links: tc says: Specified qdisc"
    ):
        run_without("ingress", "latency_ms = 50", "fleet.link=tc")
    assert summary_of(tmp_path / "run")["status"] == "failed"
