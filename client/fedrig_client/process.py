"""A worker as a process of its own."""

import asyncio
import os
import signal
import sys
import threading
from contextlib import suppress

import torch
from flwr.clientapp import ClientApp

from fedrig_client.app import app as fedrig_app
from fedrig_client.worker import Worker
from fedrig_core.net.garbage import short_collections


def run_worker(
    host: str, port: int, shape_links: bool, with_parent: bool, app: ClientApp = fedrig_app
) -> None:
    torch.set_num_threads(1)  # a device is one core, slowed down
    signal.signal(signal.SIGTERM, lambda number, frame: signal.raise_signal(signal.SIGINT))
    if with_parent:
        threading.Thread(target=_exit_with_parent, daemon=True).start()
    with suppress(KeyboardInterrupt), short_collections():
        asyncio.run(Worker(app, host, port, shape_links).run())


def _exit_with_parent() -> None:
    """The parent holds the other end of standard input, which closes however it dies."""
    while os.read(sys.stdin.fileno(), 1):
        pass
    os._exit(0)
