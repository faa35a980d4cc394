import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "fedrig",
    derandomize=True,
    max_examples=50,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("fedrig")

# A shell's background job starts with Ctrl-C ignored, and tests that interrupt a run would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def _own_data_folder(tmp_path_factory):
    """No test, nor any process that one starts, touches the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEDRIG_DATA", str(tmp_path_factory.mktemp("data")))
        yield Path(os.environ["FEDRIG_DATA"])


@pytest.fixture(scope="session")
def data_root(_own_data_folder):
    """The session's FEDRIG_DATA, with the digits prepared."""
    from fedrig.data.digits import prepare_digits  # imports PyTorch, which many tests can do without
    from fedrig_core.data.prepared import is_prepared

    if not is_prepared(_own_data_folder / "digits"):
        prepare_digits(_own_data_folder / "digits")
    return _own_data_folder


@pytest.fixture(scope="session")
def shared_data():
    """Real data sets that the project may not ship."""
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the real data sets, in shared/data beside the checkout")
    return SHARED_DATA


@pytest.fixture(scope="module")
def workers():
    """Two worker processes, which stay up for all of a file's tests."""
    from tests.fleets.workers import Workers  # imports PyTorch

    with Workers(2) as workers:
        yield workers
