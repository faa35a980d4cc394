"""A CPU quota must not outlive its task. Under one of 1%, a worker would need many minutes to start."""

import pytest

from fedrig.launch.compose import docker
from tests.runs import wait_for

pytestmark = pytest.mark.docker


def is_throttled(container):
    shown = docker("inspect", "--format", "{{.HostConfig.CpuQuota}} {{.HostConfig.CpuPeriod}}", container)
    quota_us, period_us = map(int, shown.stdout.split())
    return 0 < quota_us < period_us


def throttle(container):
    docker("update", "--cpu-period=100000", "--cpu-quota=1000", container).check_returncode()
    assert is_throttled(container)


def test_the_helper_lifts_the_quota_that_a_worker_starts_with(clone, image):
    clone.environment["FEDRIG_WORKERS"] = "2"
    clone.compose("up", "--detach", "--no-build", "worker")
    restarted, training = clone.containers("worker")

    throttle(restarted)  # as after a power cut, which restarts the helper too
    clone.compose("up", "--detach", "--no-build", "quotas")
    wait_for(lambda: not is_throttled(restarted))

    throttle(restarted)
    docker("kill", restarted).check_returncode()
    throttle(training)
    docker("start", restarted).check_returncode()
    wait_for(lambda: not is_throttled(restarted))
    assert is_throttled(training)
