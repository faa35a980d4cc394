"""Plays the whole campaign. The node that it kills stays dead, so that comes last."""

import sys
import tempfile
from pathlib import Path

from benchmarks.kubernetes.endings import endings
from benchmarks.kubernetes.faults import campaign
from benchmarks.kubernetes.two_nodes import two_nodes, why_no_cluster
from benchmarks.report import finish

if reason := why_no_cluster():
    sys.exit(f"Error: {reason}.")
with two_nodes() as cluster, tempfile.TemporaryDirectory(prefix="fedrig-") as scratch:
    checks = [*endings(cluster, Path(scratch)), *campaign(cluster, Path(scratch))]
finish(checks)
