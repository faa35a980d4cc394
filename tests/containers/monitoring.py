"""Checks on the Prometheus of a clone that is up, and whose run, `clone.run`, has ended."""

import json
import math
from datetime import datetime

import httpx

from fedrig_core.record import events
from tests.runs import events_of


def ask(clone, route, **parameters):
    address = f"http://127.0.0.1:{clone.environment['FEDRIG_PROMETHEUS_PORT']}/api/v1/{route}"
    answer = httpx.get(address, params=parameters, trust_env=False).json()
    assert answer["status"] == "success", (parameters, answer)
    return answer["data"]


def during_the_run(clone, query):
    """The query's series, from the first round's start to the run's end."""
    (created,), (started,), (ended,) = (
        events_of(clone.run, kind) for kind in (events.RunCreated, events.RunStarted, events.RunEnded)
    )
    zero_s = datetime.fromisoformat(created.created_at).timestamp() - created.wall_s
    span = {"start": zero_s + started.wall_s, "end": zero_s + ended.wall_s, "step": 1}
    return ask(clone, "query_range", query=query, **span)["result"]


def assert_every_panel_had_data(clone):
    dashboard = json.loads((clone.folder / "deploy" / "grafana" / "dashboard.json").read_text())
    assert dashboard["panels"]
    for panel in dashboard["panels"]:
        assert panel["targets"]
        for target in panel["targets"]:
            found = during_the_run(clone, target["expr"])
            has_data = any(math.isfinite(float(value)) for each in found for _, value in each["values"])
            assert has_data != ("fedrig_bottleneck_" in target["expr"]), target  # the demo has no bottleneck
            for each in found:
                legend = target["legendFormat"]
                for name, value in each["metric"].items():
                    legend = legend.replace("{{" + name + "}}", value)
                assert "{{" not in legend, target


def assert_rules_are_loaded(clone):
    (group,) = ask(clone, "rules")["groups"]
    assert {rule["name"]: rule["health"] for rule in group["rules"]} == dict.fromkeys(
        ("FedrigWorkerLost", "FedrigRoundsFailing", "FedrigFidelityLost"), "ok"
    )
    # The rule's own terms had data, and a run that lost no worker raised no alarm.
    assert during_the_run(clone, "fedrig_expected_workers - fedrig_workers == 0 and fedrig_run_active == 1")
    assert during_the_run(clone, "fedrig_consecutive_failed_rounds")
    assert not during_the_run(clone, 'ALERTS{alertname="FedrigWorkerLost"}')
