"""Runs a study's runs on this machine, in processes that each take one run after another."""

import json
import os
import queue
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import psutil

from fedrig.launch.processes import check_memory_for, child, dismiss
from fedrig.studies.execution import RunSpec, failure
from fedrig.studies.folder import RESULT
from fedrig.studies.records import Result
from fedrig_core.learning.cores import usable_cores

OUTPUT_NAME = "output.log"
_JOB_BYTES = 1_000_000_000  # PyTorch, a small model, and what the simulator may hold of updates and state
_CHECK_EVERY_S = 0.2  # Windows cannot interrupt a longer wait


def default_jobs() -> int:
    return max(1, min(usable_cores(None), psutil.virtual_memory().available // _JOB_BYTES))


def run_locally(specs: Sequence[RunSpec], runs: Path, jobs: int, keep: bool) -> Generator[Result, None, None]:
    """Yields results as they come. Closing it stops the runs, which save their checkpoints."""
    check_memory_for(min(jobs, len(specs)), "--jobs")
    pool = _ProcessPool(specs, runs, max(1, usable_cores(None) // min(jobs, len(specs))), keep)
    threads = [threading.Thread(target=pool.work) for _ in specs[:jobs]]
    try:
        for thread in threads:
            thread.start()
        for _ in specs:
            yield pool.next_result()
    finally:
        pool.stop()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()


class _ProcessPool:
    def __init__(self, specs: Sequence[RunSpec], runs: Path, cores: int, keep: bool) -> None:
        self._waiting = deque(specs)
        self._output = runs.parent / OUTPUT_NAME
        arguments = str(runs.absolute()), str(cores), "keep" if keep else "delete"
        self._command = sys.executable, "-P", "-u", "-m", "fedrig.studies.worker", *arguments
        self._results: queue.SimpleQueue[Result | Exception] = queue.SimpleQueue()
        self._processes: set[subprocess.Popen[str]] = set()
        self._lock = threading.Lock()

    def next_result(self) -> Result:
        while True:
            with suppress(queue.Empty):
                if isinstance(result := self._results.get(timeout=_CHECK_EVERY_S), Exception):
                    raise result
                return result

    def stop(self) -> None:
        with self._lock:
            self._waiting.clear()
            for process in self._processes:
                dismiss(process)

    def work(self) -> None:
        variables = {"FEDRIG_PROMETHEUS_PORT": "0", **os.environ, "PYTHONIOENCODING": "utf-8"}
        pipe = subprocess.PIPE
        try:
            while self._waiting:
                with (
                    self._output.open("ab") as output,
                    child(self._command, env=variables, stdin=pipe, stdout=pipe, stderr=output) as process,
                ):
                    self._feed(process)
                    with self._lock:
                        self._processes.discard(process)
                        dismiss(process)
                    process.wait()
        except Exception as error:
            self._results.put(error)

    def _feed(self, process: subprocess.Popen[str]) -> None:
        """Sends runs until none waits or the process dies. A networked run leaves threads, so it is last."""
        assert process.stdin and process.stdout
        while True:
            with self._lock:
                if not self._waiting:
                    return
                spec = self._waiting.popleft()
                self._processes.add(process)
                with suppress(OSError):  # it is dead, which the read shows
                    print(json.dumps(asdict(spec)), file=process.stdin, flush=True)
            if not (line := process.stdout.readline()).endswith("\n"):
                cause = f"its process died with status {process.wait()}, perhaps for lack of memory"
                self._results.put(failure(spec, f"{cause}. See {self._output}."))
                return
            self._results.put(RESULT.validate_json(line))
            if spec.on != "sim":
                return
