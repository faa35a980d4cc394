"""Runs a worker as a process of its own, until a signal comes or its parent ends."""

import asyncio
import os
import signal
import threading
from contextlib import suppress
from pathlib import Path

import torch
from flwr.clientapp import ClientApp

from fedrig_client.app import app as fedrig_app
from fedrig_client.board.home import Board
from fedrig_client.worker import Worker
from fedrig_core.exiting import THREAD_WAIT_S, exit_now
from fedrig_core.net.garbage import short_collections
from fedrig_core.net.identity import Identity
from fedrig_core.parent_pipe import take_parent_pipe


def run_worker(
    host: str,
    port: int,
    shape_links: bool,
    with_parent: bool,
    app: ClientApp = fedrig_app,
    identity_folder: Path | None = None,
    board_home: Path | None = None,
) -> None:
    identity_folder = board_home / "identity" if board_home else identity_folder
    identity = Identity.read(identity_folder) if identity_folder else None
    board = Board(board_home) if board_home else None
    torch.set_num_threads(1)  # a device is one core, slowed down
    signal.signal(signal.SIGTERM, _interrupt)
    if with_parent:
        threading.Thread(target=_exit_with_parent, args=(take_parent_pipe(),), daemon=True).start()
    with suppress(KeyboardInterrupt), short_collections():
        asyncio.run(_run_until_stopped(Worker(app, host, port, shape_links, identity, board)))


async def _run_until_stopped(worker: Worker) -> None:
    """Runs the worker. On stopping it waits only briefly for training, as the user's code may be stuck."""
    running = asyncio.create_task(worker.run())
    try:
        await asyncio.shield(running)
    except asyncio.CancelledError:
        running.cancel()
        if (await asyncio.wait([running], timeout=THREAD_WAIT_S))[1]:
            exit_now(0)
        raise


def _interrupt(number: int, frame: object) -> None:
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:  # as it is in a script's background job
        raise KeyboardInterrupt
    signal.raise_signal(signal.SIGINT)


def _exit_with_parent(pipe: int) -> None:
    """Exits when the pipe closes. The parent holds the other end, so that happens however it dies."""
    while os.read(pipe, 1):
        pass
    os._exit(0)
