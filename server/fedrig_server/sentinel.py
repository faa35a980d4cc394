"""Runs as a small process that kills its parent if the parent cannot even notice Ctrl-C.

Native code that keeps Python's interpreter lock, as `sum(range(10**15))` does, stops every thread and every
signal handler. Python still writes each signal's number to its wake-up socket, which is this process's
standard input. The parent reads those numbers as soon as it can, so this process only peeks at them.
"""

import os
import select
import signal
import socket
import sys
import time
from contextlib import suppress

_LOOK_EVERY_S = 0.2


def watch(parent: int, patience_s: float, signals: set[int]) -> None:
    wakeup, unread_s = socket.socket(fileno=0), 0.0
    while numbers := wakeup.recv(4096, socket.MSG_PEEK):
        time.sleep(_LOOK_EVERY_S)
        if os.getppid() != parent:
            return
        is_unread = signals & {*numbers} and select.select([wakeup], [], [], 0)[0]
        unread_s = unread_s + _LOOK_EVERY_S if is_unread else 0
        if unread_s >= patience_s:
            with suppress(OSError):  # the terminal may be closed
                os.write(2, b"Killing the run, which is stuck in a call that Python cannot interrupt.\n")
            os.kill(parent, signal.SIGKILL)
            return


if __name__ == "__main__":
    watch(int(sys.argv[1]), float(sys.argv[2]), {*map(int, sys.argv[3:])})
