"""Who may fetch a run's folders and a device's state."""

from contextlib import closing

import grpc
import pytest

from fedrig_core.net.identity import open_channel
from fedrig_core.net.rig_pb2 import FolderName, StateRequest
from fedrig_core.net.rig_pb2_grpc import FilesStub
from fedrig_core.net.transfer import DIRECT_OPTIONS
from fedrig_server.security.certificates import Holder
from tests.network.test_grid import task, until
from tests.security.test_mutual_tls import SecureBench

DENIED = grpc.StatusCode.PERMISSION_DENIED


@pytest.fixture
def bench(tmp_path, authority):
    bench = SecureBench(tmp_path, authority)
    with closing(bench.grid):
        yield bench


def ask(bench, identity, method, request):
    """Returns the pieces that come, or the status that refuses them."""

    async def call():
        async with open_channel("127.0.0.1", bench.port, DIRECT_OPTIONS, identity) as channel:
            answer = getattr(FilesStub(channel), method)(request)
            try:
                return [piece async for piece in answer] if method.startswith("Fetch") else await answer
            except grpc.RpcError as error:
                return error.code()

    return bench.grid.spawn(call()).result()


def test_only_an_attached_worker_gets_a_folder_and_only_an_offered_one(bench, tmp_path):
    (offered := tmp_path / "offered").mkdir()
    (offered / "task.py").write_text("pass")
    bench.grid.files.offer([offered], None)
    bench.grid.spawn(bench.grid.files.release())
    wanted = FolderName(path=str(offered))
    pieces = ask(bench, bench.first, "FetchFolder", wanted)
    assert [(each.name, each.data) for each in pieces] == [("task.py", b""), ("", b"pass")]
    for method in ("Describe", "FetchFolder"):
        assert ask(bench, bench.first, method, FolderName(path=str(tmp_path))) is DENIED
        for identity in (bench.issue("absent"), bench.issue("pump", "board")):
            assert ask(bench, identity, method, wanted) is DENIED
    bench.grid.hub.workers[0].board = "first"
    assert ask(bench, bench.first, "FetchFolder", wanted) is DENIED


def test_state_goes_only_to_the_worker_that_has_the_task_and_only_if_it_lacks_it(bench):
    bench.grid.send_and_receive([task()])
    running = bench.grid.submit("t", task(kind="train.endless"))
    until(bench.in_endless_task.is_set)
    own = StateRequest(task_id="t", ticket=bench.grid.hub.turns["t"]._ticket)
    digest, content = ask(bench, bench.first, "FetchState", own)
    assert content.data == (bench.folder / "state" / "0.state").read_bytes()
    assert ask(bench, bench.issue("second"), "FetchState", own) is DENIED
    assert ask(bench, bench.first, "FetchState", StateRequest(task_id="t")) is DENIED
    assert ask(bench, bench.first, "StoreState", iter([own, StateRequest(data=b"early")])) is DENIED
    own.held_sha256 = digest.name
    assert ask(bench, bench.first, "FetchState", own) == [digest]
    bench.grid.hub.workers[0].holder = Holder.of((board := bench.issue("pump", "board")).certificate)
    assert ask(bench, board, "FetchState", own) is DENIED  # although the task is now its own
    bench.grid.hub.workers[0].holder = Holder.of(bench.first.certificate)
    bench.grid.stop("t")
    running.result()
