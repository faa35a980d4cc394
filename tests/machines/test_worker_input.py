"""On Windows, a read that waits on standard input hangs the loading of libraries such as SciPy."""

import subprocess
import sys

WORKER = """
import asyncio, os
from fedrig_client import process

async def run(worker):
    print(os.path.samestat(os.fstat(0), os.stat(os.devnull)), flush=True)
    await asyncio.Event().wait()

process.Worker.run = run
process.run_worker("127.0.0.1", 1, shape_links=False, with_parent=True)
"""


def test_a_local_workers_standard_input_is_the_null_device_and_it_still_ends_with_its_parent():
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", WORKER], text=True, **pipes) as worker:
        assert worker.stdout.readline() == "True\n"
        assert worker.poll() is None
        worker.stdin.close()
        assert worker.wait() == 0
