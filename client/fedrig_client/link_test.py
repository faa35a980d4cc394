"""Sends and receives bytes over a command's input and output, so that a board's link can be timed."""

import os
import struct
import sys
from contextlib import suppress
from typing import IO

_GREETING = b"fedrig is listening\n"
_REQUEST = struct.Struct("!QQ")
_BLOCK = os.urandom(65_536)  # nothing on the way can compress it


def await_greeting(source: IO[bytes]) -> None:
    """Waits for the board's end to start, and skips whatever the user's login prints."""
    if not any(line.endswith(_GREETING) for line in source):
        raise EOFError


def exchange(target: IO[bytes], source: IO[bytes], down_bytes: int, up_bytes: int) -> None:
    target.write(_REQUEST.pack(down_bytes, up_bytes))
    _send(target, down_bytes)
    _receive(source, up_bytes + 1)  # one more, to say that all has arrived


def answer(source: IO[bytes], target: IO[bytes]) -> None:
    target.write(_GREETING)
    target.flush()
    while len(request := source.read(_REQUEST.size)) == _REQUEST.size:
        down_bytes, up_bytes = _REQUEST.unpack(request)
        _receive(source, down_bytes)
        _send(target, up_bytes + 1)


def _send(target: IO[bytes], count: int) -> None:
    for first in range(0, count, len(_BLOCK)):
        target.write(_BLOCK[: count - first])
    target.flush()


def _receive(source: IO[bytes], count: int) -> None:
    while count:
        if not (block := source.read(min(count, len(_BLOCK)))):
            raise EOFError
        count -= len(block)


if __name__ == "__main__":
    with suppress(EOFError):
        answer(sys.stdin.buffer, sys.stdout.buffer)
