"""Takes over the pipe on standard input, through which a child process hears from its parent."""

import os


def take_parent_pipe() -> int:
    """Moves the pipe to a new descriptor, which it returns, and leaves the null device as standard input.

    On Windows, a read that waits on standard input itself hangs the loading of libraries such as SciPy.
    A user's code that reads standard input also gets nothing of the parent's.
    """
    pipe, null = os.dup(0), os.open(os.devnull, os.O_RDONLY)
    os.dup2(null, 0)
    os.close(null)
    return pipe
