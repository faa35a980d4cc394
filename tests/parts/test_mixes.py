"""Any mix of parts gives one model on both kinds of trainers and after a resume, or the table refuses it.

For a long run: MIX_EXAMPLES=1000 pytest tests/parts/test_mixes.py --timeout 0
"""

import contextlib
import itertools
import os
import random
import shutil
import signal
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from fedrig.launch.common import Request
from fedrig_client.state_store import StateStore
from fedrig_core.loading.compatibility import IncompatibleError
from fedrig_core.loading.conflicts import CONFLICTS
from fedrig_core.net import records
from fedrig_core.net.state_files import state_path
from fedrig_core.record.events import RoundEnded, TaskEnded
from fedrig_server import tensor_store
from fedrig_server.checkpoint import read_checkpoint
from fedrig_server.engine import downloads
from tests.fleets.in_process import on_workers, run_in_process
from tests.pins.runs import play
from tests.runs import events_of, summary_of

SEEDS = range(int(os.environ.get("MIX_EXAMPLES", "24")))
ROUNDS = 6
EXAMPLES = Path(__file__).parents[2] / "examples" / "own_parts"
MINE = Path(__file__).with_name("stateful_parts.py")
# Devices of all classes come and go, and some miss the deadline. Clipping keeps the simulator from training
# in stacks, which round differently: a median or a sparse code could turn that into another choice.
BASE = (
    *("data.devices=16", f"rounds={ROUNDS}", "evaluate_every=99", "round.select=6", "round.min_select=1"),
    *("population.scenario=H", "population.trace=lively", "round.deadline_s=6", "round.window_s=1"),
    *("round.update_fraction=0.3", "training.max_samples=60", "training.max_gradient_norm=1000"),
    *("algorithm.buffer=3", "algorithm.server_learning_rate=0.5", "fleet.gpu=false", "fleet.cores=1"),
)
CHOICES = {
    "algorithm.name": [
        *("fedavg", "fedprox", "qfedavg", "scaffold", "fedpd", "fedpd_faithful", "fedmed", "fedbuff"),
        *(f"{MINE}:Drifting", f"{MINE}:Lookahead"),
    ],
    "schedule": ["round.schedule=cohorts", "round.schedule=buffer", "round.late_updates=keep"],
    "round.selection": ["uniform", "oort", f"{EXAMPLES}/fastest.py", f"{MINE}:InTurn"],
    "algorithm.combiner": [*["none"] * 3, "mean", "median", "trimmed_mean", "krum", f"{MINE}:Smoothed"],
    "algorithm.server_optimizer": [
        *("none", "none", "sgd", "momentum", "adagrad", "adam", "yogi", f"{EXAMPLES}/nesterov.py")
    ],
    "algorithm.staleness": ["constant", "polynomial", f"{EXAMPLES}/hinge.py"],
    "extra": [
        *("seed=2", "seed=3", "compression.kind=sparse", "corruption.share=0.2", "round.partial_work=accept"),
        *("round.over_select=1.5", "round.fit_work=true", "population.on_offline=drop"),
    ],
    "network": [
        *["fleet.link=auto"] * 2,
        "population.links=3g",
        "bottlenecks={ cell = { devices = 4, uplink_mbps = 0.04 }, server = { downlink_mbps = 0.2 } }",
    ],
}
# These need a model with a hidden layer. Its batch norm gives it buffers too.
MODEL_PARTS = [
    ["algorithm.widths={ le = 0.25, m = 0.5, he = 1 }"],
    ["algorithm.personal=['1.*', '3.bias']"],
    ["algorithm.widths={ le = 0.25 }", "algorithm.personal=['*.running_*', '3.*']"],
    ["algorithm.widths={ le = 0.5 }", "base.charge_download=true", "base.save=false"],
]
LAYERED = """import fedrig, torch
from torch import nn

x = torch.randn(800, 60, generator=torch.Generator().manual_seed(0))

def model():
    layers = nn.Sequential(nn.Linear(60, 12), nn.BatchNorm1d(12), nn.Tanh(), nn.Linear(12, 3))
    layers[0].bias.requires_grad_(False)
    return layers

task = fedrig.Task(model=model, data=lambda: (x, x[:, :3].argmax(1)))
"""


def mix_of(seed):
    draw = random.Random(seed)
    chosen = {key: draw.choice(values) for key, values in CHOICES.items()}
    return [
        value if key in ("schedule", "extra", "network") else f"{key}={value}"
        for key, value in chosen.items()
    ]


def result_of(folder):
    tasks = [
        (task.round, task.device, task.outcome, task.cause, task.start_s)
        for task in events_of(folder, TaskEnded)
    ]
    files = folder / "model.safetensors", *folder.glob("personal/*")
    return tasks, {path.name: load_file(path) for path in files}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_mix_gives_one_model_or_is_refused_with_a_reason(tmp_path, monkeypatch, seed):
    check_mix(tmp_path, monkeypatch, seed, mix_of(seed))


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 6])
def test_so_does_a_mix_with_personal_layers_or_slices(tmp_path, monkeypatch, seed):
    (tmp_path / "layered.py").write_text(LAYERED)
    task = (
        f"task={tmp_path / 'layered.py'}",
        "model=none",
        "data.partition=iid",
        "training.learning_rate=0.05",
    )
    for draw in itertools.count(1000 * (1 + seed)):  # until the table allows a mix
        mix = *mix_of(draw), *task, *MODEL_PARTS[(seed + seed // 4) % len(MODEL_PARTS)]
        with contextlib.suppress(IncompatibleError):
            Request("synthetic", (*BASE, *mix)).experiment()
            break
    check_mix(tmp_path, monkeypatch, seed, mix)


def check_mix(tmp_path, monkeypatch, seed, mix):
    settings = *BASE, *mix
    print(*mix)
    try:
        assert play(Request("synthetic", settings, tmp_path / "whole")) == 0
    except IncompatibleError as error:
        assert any(each.mend.partition("{")[0] in str(error) for each in CONFLICTS)
        assert not (tmp_path / "whole").exists()
        return
    tasks, model = result_of(tmp_path / "whole")
    assert summary_of(tmp_path / "whole")["rounds_succeeded"]

    if seed % 2:  # earlier models, updates and device state then wait on disk
        monkeypatch.setattr(downloads, "MEMORY_BYTES", 0)
        monkeypatch.setattr(tensor_store, "MEMORY_BYTES", 0)
    for name, run in {"simulator": play, "workers": on_workers}.items():
        folder = tmp_path / name
        assert run(Request("synthetic", settings, folder), stop_round=1 + seed % (ROUNDS - 1)) == 130
        moved = Path(shutil.move(folder, tmp_path / f"{name}-moved"))  # so it needs nothing but its folder
        assert run(Request(str(moved / "experiment.toml"), out=moved, resume=True)) == 0
        assert summary_of(moved)["resumes"] == 1
        found_tasks, found_model = result_of(moved)
        assert found_tasks == tasks, name
        torch.testing.assert_close(found_model, model, rtol=0, atol=0 if name == "simulator" else 1e-6)


@pytest.mark.parametrize("schedule", CHOICES["schedule"][1:])
def test_after_a_reset_the_servers_state_is_again_the_mean_of_the_devices(tmp_path, schedule):
    def lose_state_then_stop(event):
        if isinstance(event, RoundEnded) and event.round == 6:
            for device in range(16):
                state_path(tmp_path / "work", device).unlink(missing_ok=True)
        if isinstance(event, RoundEnded) and event.round == 14:
            signal.raise_signal(signal.SIGINT)

    settings = *BASE, schedule, "algorithm.name=scaffold", "algorithm.weighting=uniform", "rounds=20"
    slow = "population.stragglers=0.5", "training.epochs=2", "population.scenario=DH"
    slow = slow if "keep" in schedule else ("round.deadline_s=99",)
    assert run_in_process(Request("synthetic", (*settings, *slow), tmp_path), [lose_state_then_stop]) == 130
    summary, saved = summary_of(tmp_path), read_checkpoint(tmp_path).state
    assert summary["round_failures"]["state_reset"] == 1
    assert summary["causes"]["rejected"]["state_reset"] > 0
    states = StateStore(tmp_path / "work")
    controls = [
        records.from_record(states.load(int(device))[task_id])["control"]
        for device, task_id in saved.facts["last_accepted"].items()
    ]
    torch.testing.assert_close(saved.tensors["server/control"].float(), sum(controls) / 16, rtol=0, atol=1e-6)
