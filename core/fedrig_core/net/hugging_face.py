"""Shares Hugging Face's caches under Compose, where the server downloads for offline workers."""

import importlib.metadata
import os
from pathlib import Path

from fedrig_core.data.prepared import data_root
from fedrig_core.net.identity import private_host


def share_caches(app_folder: Path, is_worker: bool) -> bool:
    """Points Hugging Face at the shared caches, and returns whether it did. Call it before importing."""
    if not private_host() or not any(importlib.metadata.distributions(name="huggingface-hub")):
        return False
    os.environ["HF_HUB_CACHE"] = str(data_root() / "huggingface")  # downloads are kept for later runs
    # Reading a data set or a metric writes locks and indices, and workers can write only in the run's folder.
    os.environ["HF_HOME"] = str(app_folder.parent / "huggingface")
    if is_worker:
        os.environ["HF_HUB_OFFLINE"] = "1"
    return True
