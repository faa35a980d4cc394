import pytest

from fedrig.launch.common import Request
from tests.fleets.in_process import on_workers
from tests.pins.runs import play
from tests.submodels import tasks


@pytest.fixture(params=[play, on_workers], ids=["simulator", "workers"])
def fleet(request):
    return request.param


@pytest.fixture
def request_for(tmp_path):
    """Returns a request to run one of the tasks in `tasks.py`."""
    experiment = tasks.write_experiment(tmp_path)
    return lambda task, *settings, out="run": Request(
        str(experiment), (f"task={tmp_path / 'tasks.py'}:{task}", *settings), tmp_path / out
    )


@pytest.fixture
def run(request_for):
    def run(task, *settings, fleet=play, out="run"):
        request = request_for(task, *settings, out=out)
        assert fleet(request) == 0
        return request.out

    return run
