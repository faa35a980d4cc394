"""Holds the digest of the source that a worker runs, which must match its server's."""

from fedrig_core.source_digest import source_digest

# Taken on import: a worker may wait for days, and files that change meanwhile are not the code that it runs.
WORKER_SOURCE = source_digest(["fedrig_core", "fedrig_client"])
