"""Faults over real gRPC, with workers on a thread of this process."""

import signal
import socket
from contextlib import ExitStack

import numpy as np
import pytest
from flwr.app import Array, Message, RecordDict
from flwr.clientapp import ClientApp

from fedrig import FedrigError
from fedrig.launch import served
from fedrig.launch.common import Request
from fedrig_client import app as client
from fedrig_core.record.events import RoundEnded, RunResumed, TaskEnded
from fedrig_server.fleets.deployment import Deployment
from fedrig_server.network import hub
from tests.fleets.worker_thread import one_worker
from tests.runs import (
    SMALL,
    assert_agrees_with_simulator,
    at_round,
    events_of,
    free_port,
    serve_with,
    summary_of,
)


def request_for(folder, *overrides):
    return Request(
        "synthetic", (*SMALL, "fleet.workers=1", "fleet.speed=100", *overrides), folder, resume=True
    )


def run(request, port, listener=lambda event: None):
    return serve_with(request, Deployment(control_port=port), [listener])


def spoil(kind, reply, task, earlier):
    arrays, metrics = reply.content["arrays"], reply.content["metrics"]
    match kind:
        case "not_finite":
            arrays["bias"] = Array(np.full(10, np.inf, np.float32))
        case "wrong_shape":
            arrays["bias"] = Array(np.zeros(9, np.float32))
        case "malformed":
            arrays["bias"] = Array(np.zeros(10**6, np.float32))
        case "zero_weight" | "wrong_weight":
            metrics["num-examples"] = 0 if kind == "zero_weight" else 10**9
        case "empty":
            return Message(RecordDict(), reply_to=task)
        case "repeated":
            return Message(reply.content, reply_to=earlier)
        case "error":
            raise RuntimeError("out of cheese")
    return reply


def spoiling(kinds):
    app, earlier = ClientApp(), {}
    app.query()(client.register)

    @app.train()
    def train(message, context):
        device, round_number = context.node_config["partition-id"], message.content["config"]["server-round"]
        reply = client.train(message, context)
        if round_number == 2:
            return spoil(kinds[device], reply, message, earlier[device])
        earlier[device] = message
        return reply

    return app


def test_each_bad_update_is_rejected_with_its_reason_and_changes_nothing(tmp_path):
    kinds = [
        None,
        "not_finite",
        "wrong_shape",
        "malformed",
        "zero_weight",
        "wrong_weight",
        "empty",
        "error",
        "repeated",
    ]
    settings = (
        "data.devices=9",
        "round.select=9",
        "round.update_fraction=0",
        "rounds=2",
        "algorithm.name=scaffold",
    )
    for name, sent in {"spoilt": kinds, "silent": [None, *["error"] * 8]}.items():
        with one_worker(port := free_port(), spoiling(sent)):
            run(request_for(tmp_path / name, *settings), port)
    assert [task.cause for task in events_of(tmp_path / "spoilt", TaskEnded) if task.round == 2] == kinds
    spoilt, silent = (summary_of(tmp_path / name) for name in ("spoilt", "silent"))
    assert (spoilt["rounds_succeeded"], spoilt["model_sha256"]) == (2, silent["model_sha256"])


@pytest.mark.parametrize("fleet", [("data.devices=1", "round.select=1"), ()], ids=["live", "pooled"])
def test_a_resumed_run_gives_the_simulators_model(tmp_path, fleet):
    settings = "algorithm.name=scaffold", "rounds=4", "corruption.share=0.3", "corruption.scale=1", *fleet
    request = request_for(tmp_path / "run", *settings)
    with one_worker(port := free_port()):
        assert run(request, port, at_round(3, lambda: signal.raise_signal(signal.SIGINT))) == 130
        assert run(request, port) == 0
    rounds = events_of(tmp_path / "run", RoundEnded)
    assert [(each.round, each.model_version) for each in rounds] == [(1, 1), (2, 2), (3, 3), (4, 4)]
    assert rounds[2].start_s == rounds[1].end_s
    assert_agrees_with_simulator(tmp_path / "run", tmp_path / "sim")


def test_a_worker_can_join_a_resumed_run_whose_state_has_moved_on(tmp_path):
    request = request_for(tmp_path / "run", "algorithm.name=scaffold", "round.select=5", "rounds=4")
    with one_worker(port := free_port()) as end, ExitStack() as later:
        run(request, port, at_round(2, lambda: signal.raise_signal(signal.SIGINT)))
        digest = summary_of(tmp_path / "run")["model_sha256"]
        with pytest.raises(KeyboardInterrupt):
            run(
                request,
                port,
                lambda event: isinstance(event, RunResumed) and signal.raise_signal(signal.SIGINT),
            )
        assert summary_of(tmp_path / "run")["model_sha256"] == digest
        assert run(request, port, at_round(4, lambda: (end(), later.enter_context(one_worker(port))))) == 0
    assert_agrees_with_simulator(tmp_path / "run", tmp_path / "sim")


def test_with_every_worker_gone_the_run_ends_by_itself_and_can_be_resumed(tmp_path, monkeypatch):
    monkeypatch.setattr(hub, "ALL_LOST_TIMEOUT_S", 0.5)
    request = request_for(tmp_path / "run", "algorithm.name=fedpd")
    with (
        one_worker(port := free_port()) as end,
        pytest.raises(FedrigError, match=r"Every worker is gone.*after round 1"),
    ):
        run(request, port, at_round(2, end))
    assert summary_of(tmp_path / "run")["status"] == "failed"
    socket.create_server(("127.0.0.1", port)).close()
    with one_worker(port):
        assert run(request, port) == 0
    assert_agrees_with_simulator(tmp_path / "run", tmp_path / "sim")


def test_a_restarted_server_resumes_what_it_left_unless_experiment_or_code_changed(tmp_path, monkeypatch):
    monkeypatch.setenv("FEDRIG_RUN_NOTE", str(tmp_path / "note"))
    stop_at, real_run = [2], served.run_and_report

    def stoppable(federation, folder, work, listeners, **options):
        stop = at_round(stop_at[0], lambda: signal.raise_signal(signal.SIGINT))
        return real_run(federation, folder, work, [*listeners, stop], **options)

    def start(*overrides):
        request = Request("synthetic", request_for(None, *overrides).overrides, runs=tmp_path / "runs")
        served.serve(request, Deployment(control_port=port), 0, False)
        return sorted(
            (summary_of(each)["status"], summary_of(each)["resumes"])
            for each in (tmp_path / "runs").iterdir()
        )

    monkeypatch.setattr(served, "run_and_report", stoppable)
    with one_worker(port := free_port()):
        assert start("seed=2") == [("interrupted", 0)]
        assert start() == [("interrupted", 0)] * 2
        monkeypatch.setattr(served, "release", lambda: "another fedrig")
        assert start() == [("interrupted", 0)] * 3
        stop_at[0] = None
        assert start() == [("finished", 1), ("interrupted", 0), ("interrupted", 0)]
    assert not (tmp_path / "note").exists()
