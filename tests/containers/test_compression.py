"""The saving, as the kernel counts it."""

import subprocess

import pytest

from tests.runs import summary_of

pytestmark = pytest.mark.docker

TASK = """\
import fedrig, torch
x = torch.randn(30, 999, generator=torch.Generator().manual_seed(0))
task = fedrig.Task(model=lambda: torch.nn.Linear(999, 250), data=lambda: (x, torch.arange(30)))
"""
SETTINGS = {
    "none": (),
    "8 bits": ("compression.kind=quantised",),
    "a tenth": ("compression.kind=sparse",),
}
COUNTER = "/sys/class/net/eth0/statistics/tx_bytes"


def sent_bytes(workers):
    return sum(int(subprocess.check_output(["docker", "exec", each, "cat", COUNTER])) for each in workers)


def test_the_workers_interfaces_send_less_by_as_much_as_planned(rig):
    (rig.folder / "runs" / "wide.py").write_text(TASK)
    (rig.folder / "runs" / "wide.toml").write_text(
        'task = "wide.py"\nrounds = 1\ndata.devices = 3\nround.window_s = 1\nfleet.speed = 5\n'
    )
    workers, planned, counted = rig.containers("worker"), {}, {}
    for name, settings in SETTINGS.items():
        before = sent_bytes(workers)
        folder, _ = rig.serve("runs/wide.toml", *settings)
        counted[name], summary = sent_bytes(workers) - before, summary_of(folder)
        assert summary["outcomes"]["accepted"] == 3
        planned[name] = summary["uploaded_bytes"]
    print(f"The round's uploads: {planned}. The interfaces, with trials and headers: {counted}.")
    assert planned == {"none": 3 * 1_000_000, "8 bits": 3 * 257_816, "a tenth": 3 * 116_407}
    for name in ("8 bits", "a tenth"):
        # The trials before the round upload alike. Headers and the downloads' acknowledgements do not shrink.
        assert counted[name] / counted["none"] == pytest.approx(planned[name] / planned["none"], abs=0.05)
