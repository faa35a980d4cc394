"""Executes a sweep's runs in a child process. It reads a `RunSpec` a line, and writes a result a line.

When its input closes it stops as on Ctrl-C, so it never outlives the sweep.
"""

import json
import os
import queue
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from fedrig_core.exiting import exit_process
from fedrig_core.parent_pipe import take_parent_pipe
from fedrig_server.interrupts import interrupt_self, interruptible

_GRACE_S = 120  # containers may take a minute to stop


def main(runs: Path, cores: int, keep: bool) -> None:
    # The user's code may print or read, so the sweep's own streams move out of its way.
    specs, results = os.fdopen(take_parent_pipe(), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a caller in the background ignores it
    waiting: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(specs, waiting), daemon=True).start()

    from fedrig.studies.execution import RunSpec, execute_run
    from fedrig.studies.folder import RESULT

    with interruptible():
        while line := waiting.get():
            results.write(
                RESULT.dump_json(execute_run(RunSpec(**json.loads(line)), runs, cores, keep)) + b"\n"
            )
            results.flush()


def _listen(specs: IO[bytes], waiting: "queue.SimpleQueue[bytes]") -> None:
    for line in specs:
        waiting.put(line)
    interrupt_self()
    waiting.put(b"")
    time.sleep(_GRACE_S)
    os._exit(1)  # whatever holds this process up, the sweep is waiting


if __name__ == "__main__":
    with suppress(KeyboardInterrupt, BrokenPipeError):
        main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "keep")
    exit_process(0)
