"""Lets the server keep as many files open as its workers need. A Mac allows 256 at first, and Linux 1,024."""

import sys

from fedrig_core.errors import ExperimentError

_FOR_EACH_WORKER = 5  # three connections, one more that is closing, and a task's upload
_FOR_THE_REST = 200


def allow_open_files(workers: int) -> None:
    if sys.platform == "win32":
        return  # it has no such limit
    import resource

    needed = _FOR_THE_REST + _FOR_EACH_WORKER * workers
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard != resource.RLIM_INFINITY and hard < needed:
        raise ExperimentError(
            f"{workers:,} workers need {needed:,} open files on the server, and 'ulimit -Hn' allows "
            f"{hard:,}. Raise that limit, or lower fleet.workers."
        )
    if soft != resource.RLIM_INFINITY and soft < needed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
