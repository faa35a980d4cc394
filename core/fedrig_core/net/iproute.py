"""Runs `tc` and `ip` without holding up the event loop."""

import asyncio
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import Literal

from fedrig_core.errors import FedrigError

Program = Literal["tc", "ip"]
_THREADS = 4


class TcError(FedrigError):
    """Says that the kernel's means of shaping traffic are missing, or have failed."""


async def run(commands: list[str], program: Program = "tc") -> str:
    """Runs the commands in order, up to the first that fails, and returns what they print."""
    script = "".join(f"{command}\n" for command in commands)
    call = partial(subprocess.run, [program, "-batch", "-"], input=script, capture_output=True, text=True)
    running = asyncio.get_running_loop().run_in_executor(_threads(), call)
    try:
        done = await asyncio.shield(running)
    except OSError as error:
        raise TcError(f"{program} cannot be run ({error.strerror})") from error
    except asyncio.CancelledError:
        await asyncio.wait([running])  # or this command could land after the next one
        raise
    if done.returncode:
        reason = " ".join(done.stderr.partition("Command failed")[0].split())
        raise TcError(f"{program} says: {reason.rstrip('.')}")
    return done.stdout


async def undo(commands: list[str], program: Program = "tc") -> None:
    """Runs commands that remove something, which may be gone already."""
    with suppress(TcError):
        await run(commands, program)


@cache
def _threads() -> ThreadPoolExecutor:
    """Returns a pool whose threads have all started. Otherwise it would grow all through a long run."""
    pool, together = ThreadPoolExecutor(_THREADS, "tc"), threading.Barrier(_THREADS)
    for _ in range(_THREADS):
        pool.submit(together.wait)
    return pool
