"""Real workers and real TLS on loopback, with the doubling ClientApp of the Grid's tests."""

import asyncio
import time
from contextlib import closing

import grpc
import numpy as np
import pytest

from fedrig.launch.listening import served_deployment
from fedrig_client import worker
from fedrig_core import __version__
from fedrig_core.devices.outages import Outages
from fedrig_core.devices.task import Ending
from fedrig_core.errors import InputError
from fedrig_core.net.identity import Identity, open_channel
from fedrig_core.net.rig_pb2 import Chunk, FromWorker, Hello
from fedrig_core.net.rig_pb2_grpc import ControlStub, TransferStub
from fedrig_core.net.tc_commands import Shape
from fedrig_core.net.transfer import DIRECT_OPTIONS, MAX_CHUNK_BYTES
from fedrig_server.network import hub
from fedrig_server.network.limits import Limits
from fedrig_server.security.authority import Authority
from tests.network.test_grid import VALUES, Bench, task, until, values_of
from tests.security.peers import free_pair, identity_in

MAX_ENVELOPE_BYTES = 20_000


class SecureBench(Bench):
    """Three places, of which the worker `first` has one."""

    def __init__(self, folder, authority):
        super().__init__(folder, nodes=5, workers=3)
        self.folder, self.authority, self.port = folder, authority, free_pair()
        self.grid.hub.ports.max_envelope_bytes = MAX_ENVELOPE_BYTES
        self.grid.spawn(self.grid.hub.open_secure("127.0.0.1", self.port, authority.gate(), True)).result()
        self.first = self.issue("first")
        self.add(self.first)
        until(lambda: self.grid.hub.attached)

    def issue(self, name, role="worker"):
        return identity_in(self.folder / name, self.authority.issue(name, role))

    def add(self, identity, port=None):
        return self.grid.spawn(worker.Worker(self.app, "127.0.0.1", port or self.port, False, identity).run())

    def assert_goes_on(self):
        assert [each.holder.name for each in self.grid.hub.attached] == ["first"]
        (reply,) = self.grid.send_and_receive([task()])
        np.testing.assert_array_equal(values_of(reply), 2 * VALUES)

    def send(self, stub_call, port, identity, *messages):
        """What comes back first: a message, or the status that ended the stream."""

        async def exchange():
            async with open_channel("127.0.0.1", port, DIRECT_OPTIONS, identity) as channel:
                stream = stub_call(channel)(iter(messages))
                try:
                    return await stream.read() or await stream.code()
                except grpc.RpcError as error:
                    return error.code()

        return self.grid.spawn(exchange()).result()


def attach(channel):
    return ControlStub(channel).Attach


def transfer(channel):
    return TransferStub(channel).Exchange


@pytest.fixture
def bench(tmp_path, authority, monkeypatch):
    monkeypatch.setattr(hub, "REVOCATION_EVERY_S", 0.05)
    bench = SecureBench(tmp_path, authority)
    with closing(bench.grid):
        yield bench


@pytest.fixture
def printed(capsys):
    """Waits until a worker has printed these words."""
    so_far = []
    return lambda words: until(lambda: so_far.append(capsys.readouterr().err) or words in "".join(so_far))


def test_a_task_survives_outages_under_tls(bench):
    limits = Limits(Shape(4e6), Shape(4e6), outages=Outages(((0.1, 0.2), (0.5, 0.6))))
    result = bench.grid.submit("t", task(), limits).result()
    np.testing.assert_array_equal(values_of(result.reply.load()), 2 * VALUES)


def test_a_worker_without_a_certificate_is_refused_and_told(bench, printed):
    bench.add(None)
    printed("it needs a certificate. Start the worker with --board or --identity")
    bench.assert_goes_on()


def test_tls_alone_opens_neither_service(bench):
    """A peer that trusts the server, and shows no certificate of its own."""
    nobody = Identity(bench.folder, bench.first.authority, None, None)
    hello = FromWorker(hello=Hello(version=__version__))
    assert bench.send(attach, bench.port, nobody, hello) is grpc.StatusCode.UNAVAILABLE
    assert bench.send(transfer, bench.port + 1, nobody, Chunk()) is grpc.StatusCode.UNAVAILABLE
    assert bench.send(transfer, bench.port + 1, None, Chunk()) is grpc.StatusCode.UNAVAILABLE
    assert bench.send(transfer, bench.port + 1, bench.first, Chunk()) is grpc.StatusCode.OK
    bench.assert_goes_on()


@pytest.mark.parametrize(
    ("trusts_us", "words"),
    [
        (False, "its certificate is not from the authority in"),
        (True, "it does not accept the certificate in"),
    ],
)
def test_a_foreign_certificate_is_refused_and_told(bench, printed, trusts_us, words):
    files = Authority.open(bench.folder / "foreign").issue("first", "worker")
    files |= {"authority.pem": bench.first.authority} if trusts_us else {}
    bench.add(identity_in(bench.folder / "stranger", files))
    printed(words)
    bench.assert_goes_on()


def test_a_certificate_on_the_plain_port_is_told_of_the_other(bench, printed):
    bench.add(bench.issue("second"), bench.grid.hub.control_port)
    printed("it does not speak TLS on that port")


def test_a_revoked_certificate_is_refused_and_both_sides_say_so(bench, printed):
    second = bench.issue("second")
    bench.authority.revoke("second")
    bench.add(second)
    printed("its certificate is revoked")
    assert bench.warnings[0].startswith("The worker 'second' was turned away: its certificate is revoked.")
    bench.assert_goes_on()


def test_revoking_ends_an_attached_workers_task(bench, printed):
    bench.add(bench.issue("second"))
    until(lambda: len(bench.grid.hub.attached) == 2)
    running = bench.grid.submit("t", task(kind="train.endless"), worker=1)
    bench.in_endless_task.wait()
    Authority.open().revoke("second")
    assert running.result().ending is Ending.WORKER_LOST
    printed("its certificate is revoked")
    bench.assert_goes_on()


def test_a_boards_certificate_cannot_emulate_other_devices(bench, printed):
    bench.add(bench.issue("kitchen", "board"))
    printed("its certificate is a board's, which answers for one device only")
    bench.assert_goes_on()


def test_nobody_else_can_carry_a_workers_task(bench):
    second, plain_port = bench.issue("second"), bench.grid.hub._welcome.transfer_port
    running = bench.grid.submit("t", task(), Limits(training_s=2))
    until(lambda: bench.steps_at_s)
    ticket = bench.grid.hub.turns["t"]._ticket
    for port, identity, shown in [
        (bench.port + 1, second, b""),
        (bench.port + 1, second, ticket),
        (bench.port + 1, bench.first, bytes(16)),
        (plain_port, None, ticket),
    ]:
        opening = Chunk(task_id="t", ticket=shown, received_all=True)
        assert bench.send(transfer, port, identity, opening) is grpc.StatusCode.PERMISSION_DENIED
    np.testing.assert_array_equal(values_of(running.result().reply.load()), 2 * VALUES)


def test_nobody_else_can_speak_for_a_worker_or_take_its_place(bench):
    running = bench.grid.submit("t", task(), Limits(training_s=1))
    until(lambda: bench.steps_at_s)
    hello = FromWorker(hello=bench.grid.hub.workers[0].hello)
    news = FromWorker(task_id="t", out_of_memory={}), FromWorker(task_id="t", finished={})
    for port, identity in ((bench.port, bench.issue("second")), (bench.grid.hub.control_port, None)):
        bench.send(attach, port, identity, hello, *news)
    assert (running.result().ending, running.result().worker) == (Ending.ARRIVED, 0)
    until(lambda: len(bench.warnings) == 2)  # that each has left a place of its own
    assert not any(each.startswith("Worker 0") for each in bench.warnings)


def test_messages_beyond_the_bounds_are_not_read(bench):
    def hello(size):
        return bench.send(attach, bench.port, bench.first, FromWorker(hello=Hello(name="x" * size)))

    def chunk(size):
        return bench.send(transfer, bench.port + 1, bench.first, Chunk(data=bytes(size)))

    assert hello(MAX_ENVELOPE_BYTES - 100).HasField("dismissal")
    assert hello(MAX_ENVELOPE_BYTES) is grpc.StatusCode.RESOURCE_EXHAUSTED
    assert chunk(MAX_CHUNK_BYTES) is grpc.StatusCode.OK
    assert chunk(2 * MAX_CHUNK_BYTES) is grpc.StatusCode.RESOURCE_EXHAUSTED
    bench.assert_goes_on()


def test_an_upload_ends_where_it_passes_the_models_size(bench):
    bench.grid.max_upload_bytes = 100_000
    result = bench.grid.submit("t", task(), Limits(uplink=Shape(1e6))).result()
    assert 100_000 < result.uploaded_bytes < 200_000
    assert result.reply.path.stat().st_size == 0


def test_training_outlasts_many_keepalive_intervals(tmp_path, authority, monkeypatch):
    quick = tuple(
        (name, {10_000: 200, 30_000: 2000}.get(value, value)) for name, value in worker.KEEPALIVE_OPTIONS
    )
    for module in ("fedrig_client.worker", "fedrig_server.network.ports"):
        monkeypatch.setattr(f"{module}.KEEPALIVE_OPTIONS", quick)
    monkeypatch.setattr(worker, "HEALTH_EVERY_S", 1000)  # so that only pings cross the wire
    bench = SecureBench(tmp_path, authority)
    bench.app.train("silent")(lambda message, context: time.sleep(2.5) or bench._double(message, context))
    with closing(bench.grid):
        (reply,) = bench.grid.send_and_receive([task(kind="train.silent")])
    np.testing.assert_array_equal(values_of(reply), 2 * VALUES)
    assert bench.warnings == []


# These only decide. Nothing is bound or dialled beyond loopback.


@pytest.mark.parametrize(
    ("listen", "plain", "secure", "has_remote_workers"),
    [
        ("127.0.0.1", "127.0.0.1", ("127.0.0.1", 8784), False),
        ("localhost:9000", "localhost", ("localhost", 9000), False),
        ("0.0.0.0", "127.0.0.1", ("0.0.0.0", 8784), True),
        ("::", "127.0.0.1", ("[::]", 8784), True),
        ("192.0.2.7:9000", "127.0.0.1", ("192.0.2.7", 9000), True),
    ],
)
def test_serving_beyond_loopback_opens_tls_and_nothing_else(listen, plain, secure, has_remote_workers):
    deployment = served_deployment(listen, None, 8781, None, False)
    assert (deployment.listen, deployment.dashboard, deployment.secure) == (plain, plain, secure)
    assert deployment.has_remote_workers is has_remote_workers
    assert served_deployment(listen, "0.0.0.0", 8781, None, False).dashboard == "0.0.0.0"


def test_under_compose_plain_grpc_keeps_to_the_private_network(monkeypatch):
    monkeypatch.setenv("FEDRIG_PRIVATE_HOST", "server-of-workers")
    deployment = served_deployment("0.0.0.0", None, 8781, "quotas:8783", True)
    assert (deployment.listen, deployment.has_remote_workers) == ("server-of-workers", False)


def test_neither_side_is_plain_beyond_loopback(bench, monkeypatch):
    monkeypatch.setattr(worker, "open_channel", None)
    monkeypatch.setattr(bench.grid.hub.ports, "_make_pair", None)
    with pytest.raises(InputError, match="add --identity DIR"):
        asyncio.run(worker.Worker(bench.app, "192.0.2.7", 8781, False).run())
    with pytest.raises(InputError, match="never served without TLS"):
        bench.grid.spawn(bench.grid.hub.open("0.0.0.0", 0)).result()
