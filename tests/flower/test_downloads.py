"""When the server calls a ClientApp itself, to download data for workers that have no internet."""

from types import SimpleNamespace

import pytest
from flwr.app import Error, Message, RecordDict

from fedrig_core.net import flower_internals, hugging_face
from fedrig_core.user_code import app_code
from fedrig_core.user_code.flower_app import read_app
from fedrig_server.flower.apps.downloads import Downloader, DownloadingNodes
from tests.flower.apps import write_app

CLIENT = """
from flwr.clientapp import ClientApp
app = ClientApp()

@app.query()
def query(message, context):
    open("calls", "a").write("x")
    if context.run_config["is_faulty"]:
        raise ValueError("everywhere")
"""
OFFLINE, CRASH = "ConnectionError: offline mode", "the ClientApp's process was killed"


@pytest.mark.parametrize(
    ("shares_caches", "reasons", "is_faulty", "calls", "sendings"),
    [
        (True, [OFFLINE, OFFLINE], False, 1, 3),
        (True, [OFFLINE, OFFLINE], True, 1, 2),
        (True, [OFFLINE, None], False, 0, 2),
        (True, [CRASH, CRASH], False, 0, 2),
        (False, [OFFLINE, OFFLINE], False, 0, 2),
    ],
)
def test_it_does_so_once_and_only_if_every_worker_raised(
    tmp_path, monkeypatch, shares_caches, reasons, is_faulty, calls, sendings
):
    write_app(tmp_path)
    (folder := tmp_path / "app").joinpath("probe_client.py").write_text(CLIENT)
    (folder / "calls").touch()
    monkeypatch.setattr(hugging_face, "share_caches", lambda *_, is_worker: shares_caches)
    flower_internals.become_server()
    messages, sent = [Message(RecordDict(), device, "query") for device in range(2)], []

    def send_and_receive(messages, timeout):
        sent.append(messages)
        contents = (Error(2, reason) if reason else RecordDict() for reason in reasons)
        return [Message(each, reply_to=message) for each, message in zip(contents, messages, strict=True)]

    downloader = Downloader(read_app(folder), {"is_faulty": is_faulty}, 2, print)
    nodes = DownloadingNodes(downloader, lambda: SimpleNamespace(send_and_receive=send_and_receive))
    with app_code.entered(folder):
        for _ in range(2):
            assert next(iter(nodes.send_and_receive(messages))).error.reason == reasons[0]
    assert (len((folder / "calls").read_text()), len(sent)) == (calls, sendings)


@pytest.mark.parametrize("shares_caches", [True, False])
def test_it_imports_the_client_app_only_for_workers_without_internet(tmp_path, monkeypatch, shares_caches):
    write_app(tmp_path)
    (folder := tmp_path / "app").joinpath("probe_client.py").write_text("open('fetched', 'w').close(); 1 / 0")
    monkeypatch.setattr(hugging_face, "share_caches", lambda *_, is_worker: shares_caches)
    with app_code.entered(folder):
        Downloader(read_app(folder), {}, 2, print).import_client_app()
    assert (folder / "fetched").exists() == shares_caches
