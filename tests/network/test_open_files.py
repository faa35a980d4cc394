import subprocess
import sys

import pytest

pytest.importorskip("resource")
SCRIPT = """
import resource
from fedrig_server.network.open_files import allow_open_files
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 1000))
for workers in (2, 100, 2, 1000):
    allow_open_files(workers)
    print(resource.getrlimit(resource.RLIMIT_NOFILE)[0])
"""


def test_the_limit_on_open_files_rises_as_far_as_needed_or_the_run_is_refused():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=False)
    assert done.stdout.split() == ["256", "700", "700"]
    assert "1,000 workers need 5,200 open files on the server, and 'ulimit -Hn' allows 1,000" in done.stderr
