"""The tc commands, a tc that lacks parts, and cgroup trees of both versions."""

import asyncio
import os
from types import SimpleNamespace

import psutil
import pytest

from fedrig_client.cgroup import CpuLimit, Memory, read_cpu_limit, read_memory
from fedrig_core.net.rig_pb2 import Finished
from fedrig_core.net.shaper import PeerLink, Shaper
from fedrig_core.net.tc_commands import Interface, Shape
from fedrig_server.network.memory import MemoryLimit
from fedrig_server.quotas.client import QuotaError

ETHERNET = Interface("fedrig-none0", 1500)


@pytest.mark.parametrize(("mtu", "bits"), [(1500, 8_364_641), (1400, 8_391_691)])
def test_the_rate_is_raised_so_that_the_payload_gets_its_own(mtu, bits):
    interface = Interface("eth0", mtu)
    (command,) = interface.limit(3, interface.bucket(1e6, is_shared=False))
    assert f"parent 1:3 handle 1003: tbf rate {bits}bit " in command


def test_a_slow_link_still_passes_a_whole_frame():
    assert ETHERNET.bucket(100, is_shared=False).burst_bytes > 1514


def test_latency_and_loss_are_given_to_netem_in_its_units():
    (netem,) = ETHERNET.netem(2, Shape(1e6, latency_s=0.04, loss=0.015))
    assert netem.endswith("parent 1:2 handle 3002: netem limit 100000 delay 40000us loss 1.5000%")


@pytest.mark.skipif(os.name == "nt", reason="the stand-in for tc is a shell script")
@pytest.mark.parametrize(
    ("missing", "works"),
    [("netem", True), ("ingress", True), ("mirred", True), ("tbf", False), ("htb", False), ("u32", False)],
)
def test_plain_links_need_only_the_plain_qdiscs(tmp_path, monkeypatch, missing, works):
    script = (
        f'#!/bin/sh\nif grep -q " {missing}"; then echo "Specified qdisc kind is unknown." >&2; exit 1; fi\n'
    )
    (tmp_path / "tc").write_text(script)
    (tmp_path / "tc").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    shaper = Shaper(ETHERNET, "dport", 1)
    asyncio.run(shaper.install())
    assert shaper.shaping_problem == ("" if works else "tc says: Specified qdisc kind is unknown")


@pytest.mark.skipif(os.name == "nt", reason="the stand-ins for tc and ip are shell scripts")
def test_a_plain_link_leaves_offload_on_and_others_turn_it_off_until_the_end(tmp_path, monkeypatch):
    for program, script in (("tc", "cat >/dev/null"), ("ip", f"cat >>'{tmp_path}/said'")):
        (tmp_path / program).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / program).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    shaper = Shaper(ETHERNET, "dport", 1)
    asyncio.run(shaper.install())
    asyncio.run(shaper.shape("192.0.2.2/32", PeerLink(Shape(1e6))))
    assert not (tmp_path / "said").exists()
    for _ in range(2):
        asyncio.run(shaper.shape("192.0.2.2/32", PeerLink(Shape(1e6, loss=0.01))))
    asyncio.run(shaper.remove())
    commands = [f"link set dev fedrig-none0 gso_max_segs {segments}" for segments in (1, 65535)]
    assert (tmp_path / "said").read_text().splitlines() == commands


def test_no_tc_at_all_is_a_problem_and_no_crash(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    shaper = Shaper(ETHERNET, "dport", 1)
    asyncio.run(shaper.install())
    assert shaper.shaping_problem.startswith("tc cannot be run")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"cpu.max": "15000 100000\n", "cpu.stat": "usage_usec 9\nthrottled_usec 2500000\n"},
            CpuLimit(0.15, 2.5),
        ),
        ({"cpu.max": "max 100000\n", "cpu.stat": "usage_usec 9\n"}, CpuLimit(None, 0)),
        (
            {
                "cpu/cpu.cfs_quota_us": "3000\n",
                "cpu/cpu.cfs_period_us": "100000\n",
                "cpu/cpu.stat": "nr_throttled 4\nthrottled_time 500000000\n",
            },
            CpuLimit(0.03, 0.5),
        ),
        (
            {"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n", "cpu/cpu.stat": ""},
            CpuLimit(None, 0),
        ),
        ({"cpu.stat": "usage_usec 9\n"}, CpuLimit(None, 0)),  # v2 without the CPU controller
    ],
)
def test_quota_and_throttling_are_read_from_either_cgroup_version(tmp_path, files, expected):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert read_cpu_limit(tmp_path) == expected


V2 = {
    "memory.current": "900",
    "memory.stat": "active_file 100\ninactive_file 200",
    "memory.events": "oom_kill 2",
}
V1 = {
    "memory/memory.usage_in_bytes": "900",
    "memory/memory.stat": "active_file 100\ninactive_file 200",
    "memory/memory.oom_control": "under_oom 0\noom_kill 2",
    "memory/memory.limit_in_bytes": "4096\n",
}


@pytest.mark.parametrize(
    ("files", "swap_bytes", "limit"),
    [
        (V2 | {"memory.max": "4096\n", "memory.swap.max": "0\n"}, 1, 4096),
        (V2 | {"memory.max": "4096\n", "memory.swap.max": "max\n"}, 1, None),
        (V2 | {"memory.max": "4096\n"}, 0, 4096),
        (V2 | {"memory.max": "max\n"}, 0, None),
        (V1 | {"memory/memory.memsw.limit_in_bytes": "4096\n"}, 1, 4096),
        (V1, 1, None),  # no swap accounting
        (V1 | {"memory/memory.limit_in_bytes": "9223372036854771712\n"}, 0, None),
    ],
)
def test_a_memory_limit_counts_only_if_swap_cannot_get_round_it(
    tmp_path, monkeypatch, files, swap_bytes, limit
):
    monkeypatch.setattr(psutil, "swap_memory", lambda: SimpleNamespace(total=swap_bytes))
    assert read_memory(tmp_path) == Memory(None, 0, 0)
    (tmp_path / "memory").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert read_memory(tmp_path) == Memory(limit, 600, 2)


def test_a_memory_limit_that_the_cgroup_does_not_show_is_an_error():
    limit = MemoryLimit(device_bytes=2**26, download_bytes=0)
    limit.set_idle_bytes(idle_bytes=2**28)
    with pytest.raises(QuotaError, match="does not show it"):
        limit.check(Finished(memory_limit_bytes=0))
