"""Records what the installed fedrig computes and stores:  python -m tests.pins.record

Run it once for a release, and never again for that version. The tests read every file in `releases/`.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import zipfile
from pathlib import Path

import fedrig
from fedrig.launch.common import Request
from fedrig_core.record.events import RoundEnded
from tests.pins import runs
from tests.pins.interface import public_interface
from tests.runs import FEDRIG, events_of, wait_for

RELEASES = Path(__file__).parent / "releases"
EXAMPLES = Path(__file__).parents[2] / "examples"
STUDY = """experiments = ["synthetic"]
seeds = [1, 2]

[set]
rounds = 2
data.devices = 12
round.select = 6
round.min_select = 1
population.scenario = "U"

[factors]
algorithm.name = ["fedavg", "scaffold"]
"""


def write_files(folder):
    for name in ("own_task", "own_algorithm", "table"):
        shutil.copytree(EXAMPLES / name, folder / name)
    (folder / "pictures").mkdir()
    (folder / "pictures" / "task.py").write_text(runs.PICTURES)
    (folder / "pictures" / "experiment.toml").write_text('task = "task.py"\n')
    (folder / "study.toml").write_text(STUDY)
    (folder / "profiled.toml").write_text('task = "synthetic"\ndata.devices = 12\n')
    trace = "--devices=40", "--days=0.05", "--online-share=0.7", "--session-median-s=60"
    command("trace", "generate", *trace, f"--out={folder}/trace.csv")
    command("profile", "files/profiled.toml", "--seconds=1", f"--out={folder}/profile.toml")


def command(*arguments):
    subprocess.run([*FEDRIG, *arguments], check=True, stdout=subprocess.DEVNULL)


def stop_a_run_on_workers(folder):
    options = "--on=local", "--port=0", f"--out={folder}", *(f"--set={each}" for each in runs.ON_WORKERS)
    with subprocess.Popen([*FEDRIG, "run", "synthetic", *options], stdout=subprocess.DEVNULL) as process:
        wait_for(lambda: (folder / "events.jsonl").exists() and len(events_of(folder, RoundEnded)) >= 3)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130


def record():
    write_files(Path("files"))
    for name, (source, overrides) in runs.EXPERIMENTS.items():
        assert runs.play(Request(source, overrides, Path("finished", name))) == 0
        assert runs.play(Request(source, overrides, Path("stopped", name)), runs.STOP_ROUND) == 130
    for name in runs.REPLAYED:
        assert runs.replay(Path("finished", name), Path("replayed", name)) == 0
    stop_a_run_on_workers(Path("stopped_on_workers"))
    command("sweep", "files/study.toml", "--out=study", "--jobs=1")
    Path("arithmetic.txt").write_text(runs.arithmetic())
    Path("interface.txt").write_text("\n".join(public_interface()) + "\n")


def is_kept(path):
    """Pages and plots are made again from the rest. Only the samples of users' own tasks are small."""
    is_large_data = path.parts[0] == "data" and not path.parts[1].startswith("own-")
    is_made = path.suffix in (".html", ".png", ".pdf", ".svg") or "exports" in path.parts
    return not (is_large_data or is_made)


if __name__ == "__main__":
    RELEASES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        os.environ["FEDRIG_DATA"] = str(Path("data").absolute())
        record()
        with zipfile.ZipFile(RELEASES / f"{fedrig.__version__}.zip", "x", zipfile.ZIP_LZMA) as archive:
            for path in sorted(filter(Path.is_file, Path().rglob("*"))):
                if is_kept(path):
                    archive.write(path)
