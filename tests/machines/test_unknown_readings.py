"""What nobody has measured is exported as NaN, and never as 0."""

from math import nan

import pytest

from fedrig_core.record.events import WorkerHealth, WorkersSampled
from fedrig_server.metrics import Metrics


def exported(sample, *names):
    metrics = Metrics()
    metrics(sample)
    return [metrics.registry.get_sample_value(f"fedrig_{name}") for name in names]


@pytest.mark.parametrize(
    ("flags", "count"), [([None, None], nan), ([None, False], 0), ([True, None, True], 2), ([], 0)]
)
def test_boards_that_do_not_tell_are_not_called_healthy(flags, count):
    boards = [WorkerHealth(0, 0.1, 1, "pi", throttled=flag, under_voltage=flag) for flag in flags]
    found = exported(WorkersSampled(attached=0, workers=boards), "throttled_boards", "under_voltage_boards")
    assert found == pytest.approx([count, count], nan_ok=True)


def test_workers_and_devices_are_unknown_until_they_are_measured():
    names = "workers_cpu_cores", "workers_resident_memory_bytes", "largest_worker_resident_memory_bytes"
    found = exported(WorkersSampled(attached=2, workers=[]), "workers", "online_devices", *names)
    assert found == pytest.approx([2, nan, nan, nan, nan], nan_ok=True)
    assert exported(WorkersSampled(attached=1, workers=[WorkerHealth(0, 0.5, 9)]), *names) == [0.5, 9, 9]
