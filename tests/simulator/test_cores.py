import math
import threading

import pytest

from fedrig_core.learning.cores import ThreadPool, quota_cores, usable_cores


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "200000 100000"}, 2),
        (
            "3:cpu,cpuacct:/docker/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "5", "cpu,cpuacct/cpu.cfs_period_us": "10"},
            0.5,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
        ("", {}, math.inf),
    ],
)
def test_quotas_are_read_from_either_cgroup_version(tmp_path, membership, files, cores):
    for name, text in {"self": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert quota_cores(tmp_path, tmp_path / "self") == cores


def test_a_limit_only_lowers():
    assert (usable_cores(1), usable_cores(10**6)) == (1, usable_cores())


@pytest.mark.parametrize("failing_thread", [0, 2])
def test_a_failure_stops_every_thread(failing_thread):
    pool, together = ThreadPool(3), threading.Barrier(3)

    def work(thread, piece):
        together.wait()
        while thread != failing_thread:
            pool.check_wanted()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pool.map(work, range(9))
    assert pool.map(lambda thread, piece: piece * 2, range(4)) == [0, 2, 4, 6]
