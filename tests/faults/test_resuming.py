import json
import multiprocessing
import random
import resource
import signal
import time

import pytest
from typer.testing import CliRunner

from fedrig import FedrigError, InputError
from fedrig.cli import app
from fedrig.launch.common import Request
from fedrig.launch.simulated import run_simulated
from fedrig_core.loading.saving import save_experiment
from fedrig_core.record.events import Evaluated, RoundEnded, RunCreated, TaskEnded
from fedrig_server import resuming
from fedrig_server import tensor_store as store
from tests.runs import ALGORITHMS, events_of, for_algorithm, simulate_with, summary_of

SMALL = "data.devices=200", "round.select=10", "round.min_select=1", "rounds=6", "evaluate_every=2"
TIMED = ("wall_time_s", "resumes")


def request_for(out, *overrides, source="synthetic", resume=True):
    return Request(str(source), (*SMALL, *overrides), out, resume=resume)


def run(request, stop_at=lambda event: False):
    def listen(event):
        if stop_at(event):
            signal.raise_signal(signal.SIGINT)

    return simulate_with(request, [listen])


def interrupted(out, *overrides, kind=RoundEnded):
    assert (
        run(request_for(out, *overrides), lambda event: isinstance(event, kind) and event.round == 2) == 130
    )
    return out


def assert_same_run(folder, whole):
    found, expected = (
        {k: v for k, v in summary_of(each).items() if k not in TIMED} for each in (folder, whole)
    )
    assert found == expected
    for kind in (RoundEnded, Evaluated, TaskEnded):
        assert [each.round for each in events_of(folder, kind)] == [
            each.round for each in events_of(whole, kind)
        ]
    assert len(events_of(folder, RunCreated)) == 1
    assert not (folder / "work").exists()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_an_interrupted_run_ends_as_an_unbroken_one(tmp_path, algorithm):
    settings = "data.devices=12", "population.scenario=U", *for_algorithm(algorithm)
    run(request_for(tmp_path / "whole", *settings))
    folder = interrupted(tmp_path / "run", *settings)
    assert run(request_for(folder, *settings)) == 0
    assert_same_run(folder, tmp_path / "whole")
    assert summary_of(folder)["resumes"] == 1


def _killable(request, memory_bytes, has_begun):
    store.MEMORY_BYTES, resuming._SAVING_SHARE = memory_bytes, 0.3
    has_begun.set()
    run_simulated(request, port=None)


@pytest.mark.parametrize(("algorithm", "memory_bytes"), [("scaffold", 10**8), ("fedpd", 30_000)])
def test_sigkill_at_random_moments_changes_nothing(tmp_path, algorithm, memory_bytes):
    """FedPD has too little memory, so that most of its states lie on disk."""
    settings = f"algorithm.name={algorithm}", "rounds=120", "population.scenario=DH"
    run(request_for(tmp_path / "whole", *settings))
    context, draws = multiprocessing.get_context("forkserver"), random.Random(1)
    context.set_forkserver_preload(["fedrig.launch.simulated"])
    folder, request = tmp_path / "run", request_for(tmp_path / "run", *settings)
    log = folder / "events.jsonl"
    for share in sorted(draws.uniform(0, 0.8) for _ in range(8)):
        has_begun = context.Event()
        process = context.Process(target=_killable, args=(request, memory_bytes, has_begun))
        process.start()
        assert has_begun.wait(120)
        size_bytes = share * (tmp_path / "whole" / log.name).stat().st_size
        while process.is_alive() and (not log.exists() or log.stat().st_size < size_bytes):
            time.sleep(0.001)
        time.sleep(draws.uniform(0, 0.01))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    run(request)
    assert_same_run(folder, tmp_path / "whole")
    assert summary_of(folder)["resumes"] > 1
    assert (folder / "events.set-aside.jsonl").stat().st_size


def test_a_full_disk_stops_the_run_ready_to_resume(tmp_path):
    settings = "algorithm.name=scaffold", "rounds=30", "data.devices=20", "population.scenario=U"
    run(request_for(tmp_path / "whole", *settings))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))  # which the log outgrows
    try:
        with pytest.raises(FedrigError, match=r"events.jsonl: No space.*--resume carries on after round"):
            run(request_for(tmp_path / "run", *settings))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert 0 < len(events_of(tmp_path / "run", RoundEnded)) < 30
    run(request_for(tmp_path / "run", *settings))
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_the_folder_alone_resumes_it_and_a_finished_run_is_left_alone(tmp_path):
    folder = interrupted(tmp_path / "run", kind=Evaluated)
    command = ["run", "--on", "sim", "--port", "0", "--out", str(folder), "--resume"]
    assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0
    assert [each.round for each in events_of(folder, Evaluated)] == [2, 4, 6]
    before = (folder / "events.jsonl").read_bytes()
    assert "finished already" in CliRunner().invoke(app, command, catch_exceptions=False).output
    with pytest.raises(InputError, match="began with another seed"):
        CliRunner().invoke(app, [*command, "--set", "seed=2"], catch_exceptions=False)
    assert (folder / "events.jsonl").read_bytes() == before


def test_what_cannot_be_resumed_is_refused_and_left_whole(tmp_path):
    folder = interrupted(tmp_path / "run")
    before = {path: path.read_bytes() for path in folder.iterdir() if path.is_file()}
    with pytest.raises(InputError, match=r"began with another seed, training.epochs"):
        run(request_for(folder, "seed=2", "training.epochs=2"))
    with pytest.raises(InputError, match="add --resume"):
        run(request_for(folder, resume=False))
    with pytest.raises(InputError, match="simulated fleet"):
        request_for(folder).federation(request_for(folder).experiment(), networked=True)
    with resuming.lock(folder), pytest.raises(InputError, match="still going"):
        run(request_for(folder))
    assert {path: path.read_bytes() for path in before} == before

    (folder / "checkpoint.safetensors").write_bytes(b"torn")
    with pytest.raises(InputError, match=r"checkpoint.safetensors is damaged"):
        run(request_for(folder))
    (folder / "checkpoint.safetensors").unlink()
    with pytest.raises(InputError, match="has results and no checkpoint"):
        run(request_for(folder))
    assert json.loads((folder / "summary.json").read_text())["status"] == "interrupted"


def test_a_folder_of_other_files_is_never_taken_over(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        run(request_for(tmp_path))


def test_an_own_task_resumes_from_its_copy(tmp_path, pytestconfig):
    source = pytestconfig.rootpath / "examples" / "own_task" / "experiment.toml"
    run(Request(str(source), ("rounds=4",), tmp_path / "whole"))
    request = Request(str(source), ("rounds=4",), tmp_path / "run", resume=True)
    run(request, lambda event: isinstance(event, RoundEnded) and event.round == 2)
    run(request)
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_a_projects_own_folder_is_never_taken_for_a_run(tmp_path):
    save_experiment(request_for(None).experiment(), tmp_path)
    (tmp_path / "work" / "thesis").mkdir(parents=True)
    with pytest.raises(InputError):
        run(Request(str(tmp_path / "experiment.toml"), (), tmp_path, resume=True))
    assert (tmp_path / "work" / "thesis").is_dir()


def test_edits_to_the_folder_are_refused_and_a_file_browsers_litter_is_not(tmp_path, pytestconfig):
    source, folder = pytestconfig.rootpath / "examples" / "own_task" / "experiment.toml", tmp_path / "a run"
    request = Request(str(source), ("rounds=4",), folder, resume=True)
    alone = Request(str(folder / "experiment.toml"), (), folder, resume=True)
    run(request, lambda event: isinstance(event, RoundEnded) and event.round == 2)
    for name, old, new, asked in [
        ("experiment.toml", "learning_rate = 0.05", "learning_rate = 0.5", alone),
        ("inputs/profiles-1.toml", "mean = 40,", "mean = 30,", request),
    ]:
        before = (folder / name).read_bytes()
        (folder / name).write_bytes(before.replace(old.encode(), new.encode()))
        with pytest.raises(InputError, match=f"{name} has changed"):
            run(asked)
        (folder / name).write_bytes(before)
    (folder / "inputs" / ".DS_Store").write_text("")
    assert run(alone) == 0
