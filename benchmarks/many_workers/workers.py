"""Runs many of fedrig's workers in one process: python -m benchmarks.many_workers.workers PORT COUNT"""

import asyncio
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import torch

from fedrig_client import pacing, worker
from fedrig_client.app import app
from fedrig_core.net.garbage import short_collections
from fedrig_server.network.open_files import allow_open_files


async def run(port: int, count: int) -> None:
    await asyncio.gather(*(worker.Worker(app, "127.0.0.1", port, False).run() for _ in range(count)))


def main(port: int, count: int) -> None:
    allow_open_files(count)
    torch.set_num_threads(1)
    # They share one model, and so one thread. A task trains at once, and then waits until it is due.
    training_thread = ThreadPoolExecutor(1)
    worker.ThreadPoolExecutor = lambda *arguments: training_thread
    pacing.keep_pace = lambda *arguments: None
    worker.gc = SimpleNamespace(collect=lambda: None)
    worker.process_name = lambda: uuid.uuid4().hex
    with short_collections():
        asyncio.run(run(port, count))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
