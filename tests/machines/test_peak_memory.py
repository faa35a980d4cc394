"""The benchmarks' reading of a process's peak memory."""

import subprocess
import sys

import pytest

from benchmarks.containers import peak_pss_bytes, peak_rss_bytes

BLOCK_BYTES = 50_000_000
_FILLS_AND_FREES = f"""
b"x" * {BLOCK_BYTES}
print(flush=True)
while True:
    b"x" * {BLOCK_BYTES}
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_that_is_freed_during_a_reading_counts_once():
    with subprocess.Popen([sys.executable, "-c", _FILLS_AND_FREES], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            readings = [peak_pss_bytes(process.pid) for _ in range(500)]
            peak = peak_rss_bytes(process.pid)
        finally:
            process.kill()
    # The kernel's counts are approximate, but a miscount would be off by a whole block.
    assert min(readings) > 0.5 * BLOCK_BYTES
    assert max(readings) < peak + 0.5 * BLOCK_BYTES
