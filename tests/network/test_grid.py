"""The Grid and real workers over gRPC on loopback, with a ClientApp that doubles what it gets."""

import asyncio
import threading
import time
import uuid
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from fedrig_client import assignment, pacing, worker
from fedrig_client.state_store import StateStore
from fedrig_core.devices.outages import Outages
from fedrig_core.devices.task import Ending
from fedrig_core.errors import FedrigError, InputError
from fedrig_core.net.tc_commands import Shape
from fedrig_core.net.wire import MalformedMessageError
from fedrig_server.fleets.attaching import wait_for_workers
from fedrig_server.network import hub, remote
from fedrig_server.network.file_service import TOKEN_NAME
from fedrig_server.network.grid import NO_LIMITS, GrpcGrid
from fedrig_server.network.limits import Limits, Quota
from fedrig_server.quotas.client import QuotaError

VALUES = np.arange(250_000, dtype=np.float32)  # 1 MB


class Bench:
    def __init__(self, folder, nodes, workers):
        self.warnings, self.steps_at_s = [], []
        self.in_endless_task = threading.Event()
        self.grid = GrpcGrid(nodes, workers, {}, folder, self.warnings.append)
        self.grid.spawn(self.grid.hub.open("127.0.0.1", 0)).result()
        self.app = ClientApp()
        self.app.train()(self._double)
        self.app.train("endless")(self._endless)
        self.app.train("broken")(lambda message, context: 1 / 0)

    def add_worker(self):
        return self.grid.spawn(worker.Worker(self.app, "127.0.0.1", self.grid.hub.control_port, False).run())

    def _double(self, message, context):
        for step in range(20):
            pacing.keep_pace(step / 20)
            self.steps_at_s.append(time.perf_counter())
        visits = context.state.get("seen", {"visits": 0})["visits"] + 1
        context.state["seen"] = MetricRecord({"visits": visits})
        doubled = ArrayRecord([2 * message.content["arrays"].to_numpy_ndarrays()[0]])
        return Message(RecordDict({"arrays": doubled, "seen": context.state["seen"]}), reply_to=message)

    def _endless(self, message, context):
        context.state["seen"] = MetricRecord({"visits": 99})
        while True:
            self.in_endless_task.set()
            pacing.keep_pace(0)
            time.sleep(0.005)


def task(node=0, kind="train", values=VALUES):
    return Message(RecordDict({"arrays": ArrayRecord([values])}), node, kind)


def values_of(reply):
    return reply.content["arrays"].to_numpy_ndarrays()[0]


def until(condition):
    give_up_s = time.perf_counter() + 60
    while not condition():
        assert time.perf_counter() < give_up_s
        time.sleep(0.01)


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """Five devices on two workers."""
    names = iter(range(10**6))
    monkeypatch.setattr(worker, "process_name", lambda: f"worker-{next(names)}")
    bench = Bench(tmp_path, nodes=5, workers=2)
    with closing(bench.grid):
        bench.workers = [bench.add_worker(), bench.add_worker()]
        wait_for_workers(bench.grid, lambda: None)
        yield bench


def test_each_node_answers_and_keeps_its_own_state_across_workers(bench):
    for visit in (1, 2, 3):
        messages = [task(node, values=VALUES + node) for node in bench.grid.get_node_ids()]
        replies = bench.grid.send_and_receive(messages if visit % 2 else messages[::-1])
        assert sorted(reply.metadata.src_node_id for reply in replies) == [0, 1, 2, 3, 4]
        for reply in replies:
            np.testing.assert_array_equal(values_of(reply), 2 * (VALUES + reply.metadata.src_node_id))
            assert reply.content["seen"]["visits"] == visit


def test_a_model_beyond_grpcs_message_limit_goes_through(bench):
    large = np.arange(2_000_000, dtype=np.float32)
    (reply,) = bench.grid.send_and_receive([task(values=large)])
    np.testing.assert_array_equal(values_of(reply), 2 * large)


def test_limits_hold_a_task_back_and_outages_lose_no_byte(bench):
    outages = Outages(((0.15, 0.3), (0.7, 1.1), (1.85, 2.0)))  # one in each phase
    limits = Limits(Shape(2.5e6), Shape(2.5e6), setup_s=0.05, training_s=0.6, outages=outages)
    result = bench.grid.submit("t", task(), limits).result()
    assert result.ending is Ending.ARRIVED
    assert result.uploaded_bytes == result.account.downloaded_bytes == VALUES.nbytes
    np.testing.assert_array_equal(values_of(result.reply.load()), 2 * VALUES)
    # Only lower bounds: a busy machine may make anything later, but nothing sooner.
    assert all(
        end_s > least_s for end_s, least_s in zip(result.phase_ends_s, (0.44, 1.03, 1.47), strict=True)
    )


def test_no_step_starts_while_the_device_is_offline(bench):
    began = []

    async def gate():
        began.append(time.perf_counter())
        return began[0]

    limits = Limits(training_s=1.5, outages=Outages(((0.3, 1.5),)))
    bench.grid.submit("t", task(values=VALUES[:1]), limits, gate=gate).result()
    steps_s = [at_s - began[0] for at_s in bench.steps_at_s]
    assert len(steps_s) == 20
    assert [step_s for step_s in steps_s if 0.9 < step_s < 1.5] == []
    assert steps_s[-1] > 1.5


def test_late_work_stops_and_leaves_neither_state_nor_file(bench, tmp_path):
    result = bench.grid.submit("t", task(kind="train.endless"), Limits(online_budget_s=1), worker=0).result()
    assert (result.ending, result.reply) == (Ending.STOPPED, None)
    assert result.phase_ends_s[1:] == pytest.approx((1,), abs=0.01)
    assert list((tmp_path / "updates").iterdir()) == []
    after = bench.grid.submit("u", task(), worker=0).result()  # its one training thread is free again
    assert after.reply.load().content["seen"]["visits"] == 1


def test_a_task_ends_even_if_its_connection_breaks_in_the_same_moment(bench, monkeypatch):
    async def download(self, clock):
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            raise asyncio.InvalidStateError from None  # as gRPC's write on a closed call does

    monkeypatch.setattr(assignment.Assignment, "_download", download)
    result = bench.grid.submit("stuck", task(), Limits(online_budget_s=0.1)).result(20)
    assert result.ending is Ending.STOPPED


def test_an_upload_that_misses_its_budget_is_not_an_arrival(bench):
    result = bench.grid.submit("t", task(), Limits(uplink=Shape(1e5), online_budget_s=1)).result()
    assert result.ending is Ending.STOPPED
    assert 0 < result.uploaded_bytes <= 1e5


def test_a_timeout_stops_running_and_queued_tasks_alike(bench):
    assert bench.grid.send_and_receive([task(node, "train.endless") for node in range(4)], timeout=0.3) == []
    assert len(bench.grid.send_and_receive([task(node) for node in range(4)])) == 4


def test_the_waiting_task_with_the_lowest_priority_gets_the_next_worker(bench):
    for node in (0, 1):
        bench.grid.submit(f"endless {node}", task(node, "train.endless"), priority=-1)
    started = []
    futures = [
        bench.grid.submit(
            name, task(2), priority=priority, watcher=lambda *_, name=name: started.append(name)
        )
        for name, priority in (("d", 9), ("b", 5), ("a", 1), ("c", 5))
    ]
    bench.grid.stop_after("endless 0", 0)
    assert [future.result().ending for future in futures] == [Ending.ARRIVED] * 4
    assert list(dict.fromkeys(started)) == ["a", "b", "c", "d"]
    bench.grid.stop_after("endless 1", 0)
    until(lambda: not bench.grid.hub.turns)


def test_running_and_queued_tasks_are_stopped_only_once_they_have_run_that_long(bench):
    futures = [bench.grid.submit(str(node), task(node, "train.endless")) for node in range(3)]
    assert bench.in_endless_task.wait(60)
    for node in range(3):
        bench.grid.stop_after(str(node), 0.3)
    for result in (future.result() for future in futures):
        assert result.ending is Ending.STOPPED and result.phase_ends_s[-1] > 0.28


def test_a_client_apps_exception_becomes_an_error_reply(bench):
    (reply,) = bench.grid.send_and_receive([task(kind="train.broken")])
    assert reply.error.reason == "ZeroDivisionError: division by zero"


def test_an_upload_beyond_the_models_size_is_not_stored(bench):
    bench.grid.max_upload_bytes = 300_000
    reply = bench.grid.submit("t", task()).result().reply
    assert reply.path.stat().st_size <= 300_000
    with pytest.raises(MalformedMessageError):
        reply.load()


def test_a_lost_worker_is_reported_and_another_takes_its_place(bench):
    running = [
        bench.grid.submit(f"t{number}", task(number, "train.endless"), worker=number) for number in (0, 1)
    ]
    bench.in_endless_task.wait()
    for each in bench.workers:
        each.cancel()
    assert [future.result().ending for future in running] == [Ending.WORKER_LOST] * 2
    assert len(bench.warnings) == 2
    waiting = bench.grid.submit("u", task())
    bench.add_worker()
    assert waiting.result().ending is Ending.ARRIVED


def test_a_frozen_worker_is_given_up_and_its_late_state_never_counts(bench, tmp_path, monkeypatch):
    thaw, save = threading.Event(), StateStore.save
    with monkeypatch.context() as frozen:
        frozen.setattr(StateStore, "save", lambda *arguments: thaw.wait() and save(*arguments))
        result = bench.grid.submit("t", task(), Limits(patience_s=2), worker=0).result()
    assert result.ending is Ending.WORKER_LOST
    assert "it has not answered for 2 s" in bench.warnings[0]
    assert [bench.grid.send_and_receive([task()])[0].content["seen"]["visits"] for _ in "ab"] == [1, 2]
    thaw.set()
    until(lambda: list((tmp_path / "state").glob("*.draft")))
    assert bench.grid.send_and_receive([task()])[0].content["seen"]["visits"] == 3


@pytest.mark.parametrize("has_died", [True, False])
def test_a_refused_quota_ends_the_run_unless_the_container_has_died(bench, monkeypatch, has_died):
    async def refuse(hostname, percent):
        for each in bench.workers * has_died:
            asyncio.get_running_loop().call_later(0.1, each.cancel)
        raise QuotaError("the quota helper says no")

    monkeypatch.setattr(remote, "_DYING_S", 30 if has_died else 0.1)
    monkeypatch.setattr(
        bench.grid,
        "quotas",
        SimpleNamespace(
            set=refuse, settle=lambda hostname: asyncio.sleep(0, True), close=lambda: asyncio.sleep(0)
        ),
    )
    running = bench.grid.submit("t", task(kind="train.endless"), Limits(quota=Quota(10, 9)))
    if has_died:
        assert running.result().ending is Ending.WORKER_LOST
    else:
        assert str(running.exception()) == "the quota helper says no"


def test_a_new_server_keeps_the_state_and_clears_what_a_killed_one_left(tmp_path):
    for name in ("state/3.state", "state/ab.draft", "updates/t"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    GrpcGrid(1, 1, {}, tmp_path, print).close()
    assert [path.name for path in tmp_path.glob("*/*")] == ["3.state"]


def test_with_every_worker_gone_a_task_fails_by_itself(bench, monkeypatch):
    monkeypatch.setattr(hub, "ALL_LOST_TIMEOUT_S", 0.1)
    for each in bench.workers:
        each.cancel()
    until(lambda: not bench.grid.hub.attached)
    with pytest.raises(FedrigError, match="Every worker is gone"):
        bench.grid.submit("t", task()).result()


@pytest.mark.parametrize(
    ("name", "words"), [("__version__", "it runs fedrig 0.0.1"), ("WORKER_SOURCE", "(source 0.0.1), and the")]
)
def test_other_code_is_turned_away_with_a_message_on_both_sides(bench, monkeypatch, capsys, name, words):
    monkeypatch.setattr(worker, name, "0.0.1")
    bench.add_worker()
    printed = []
    until(lambda: printed.append(capsys.readouterr().err) or "".join(printed))
    assert words in "".join(printed)
    assert words in bench.warnings[0]
    assert len(bench.grid.hub.attached) == 2


def test_a_second_server_does_not_share_the_port(bench, tmp_path_factory):
    second = GrpcGrid(1, 1, {}, tmp_path_factory.mktemp("second"), print)
    with closing(second), pytest.raises(InputError, match="Cannot listen for workers"):
        second.spawn(second.hub.open("127.0.0.1", bench.grid.hub.control_port)).result()


def test_workers_without_the_runs_folder_keep_large_state_and_no_late_one(tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "process_name", lambda: uuid.uuid4().hex)
    bench = Bench(tmp_path, nodes=5, workers=2)

    @bench.app.train("adding")
    def add_up(message, context):
        before = context.state["sum"].to_numpy_ndarrays()[0] if "sum" in context.state else 0
        context.state["sum"] = ArrayRecord([before + values_of(message)])
        return Message(RecordDict({"arrays": context.state["sum"]}), reply_to=message)

    def total(node, on, limits=NO_LIMITS):
        reply = (
            bench.grid.submit(uuid.uuid4().hex, task(node, "train.adding"), limits, worker=on).result().reply
        )
        return reply and values_of(reply.load())[-1] / VALUES[-1]

    with closing(bench.grid):
        (tmp_path / TOKEN_NAME).unlink()
        bench.add_worker(), bench.add_worker()
        wait_for_workers(bench.grid, lambda: None)
        assert [total(0, on=0), total(0, on=0), total(0, on=1), total(0, on=0), total(1, on=0)] == [
            1,
            2,
            3,
            4,
            1,
        ]
        assert total(0, 1, Limits(uplink=Shape(1e5), online_budget_s=0.5)) is None
        assert total(0, on=1) == 5
        (tmp_path / "state" / "0.state").unlink()
        assert total(0, on=1) == 1
