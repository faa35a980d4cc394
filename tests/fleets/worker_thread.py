"""A worker in a thread of the test's own process, where a test can patch what it does."""

import asyncio
import threading
from contextlib import contextmanager

from fedrig_client import app as client
from fedrig_client.worker import Worker


@contextmanager
def one_worker(port, app=client.app, shape_links=False):
    """Yields a function that ends it."""
    loop = asyncio.new_event_loop()
    working = loop.create_task(Worker(app, "127.0.0.1", port, shape_links).run())
    thread = threading.Thread(target=loop.run_until_complete, args=(asyncio.wait([working]),))
    thread.start()
    try:
        yield lambda: loop.call_soon_threadsafe(working.cancel)
    finally:
        loop.call_soon_threadsafe(working.cancel)
        thread.join()
        loop.close()


def starter(stack, shape_links=False):
    """Returns a server's `start_workers`, whose one worker ends when `stack` closes."""

    def start(port):
        stack.enter_context(one_worker(port, shape_links=shape_links))
        return lambda: None

    return start
