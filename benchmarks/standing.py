"""Starts a run under plain `docker compose up`, whose containers a benchmark may watch and disturb."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fedrig.data import prepare
from fedrig.launch.common import Request
from fedrig.launch.compose import ComposeProject, docker, stage
from fedrig_core.data.prepared import data_root
from fedrig_server.checkpoint import read_checkpoint

HANG_S = 240


class RunStalled(SystemExit):
    """Ends a benchmark with the containers' last words, unless the benchmark has other parts to run."""


@dataclass(frozen=True)
class Standing:
    project: ComposeProject
    folder: Path

    def containers(self, service: str) -> list[str]:
        return self.project.call("ps", "--all", "--quiet", service).split()

    def rounds_done(self) -> int:
        """By the checkpoint, since a resume cuts the log short."""
        saved = read_checkpoint(self.folder)
        return saved.progress.round if saved else 0

    def wait_until(self, has_happened: Callable[[], bool]) -> None:
        give_up_s = time.monotonic() + HANG_S
        while not has_happened():
            if time.monotonic() > give_up_s or (self.folder / "summary.json").exists():
                logs = [
                    docker("logs", "--tail", "15", each)
                    for each in self.containers("server") + self.containers("worker")
                ]
                raise RunStalled(
                    f"It hung or ended after round {self.rounds_done()}:\n"
                    + "\n".join(log.stdout + log.stderr for log in logs)
                )
            time.sleep(0.1)

    def wait_for_round(self, number: int, meanwhile: Callable[[int], None] = lambda done: None) -> None:
        def has_moved() -> bool:
            meanwhile(done)
            return self.rounds_done() != done

        while (done := self.rounds_done()) < number:
            self.wait_until(has_moved)


@contextmanager
def standing(preset: str, overrides: Sequence[str], folder: Path) -> Iterator[Standing]:
    """The run is interrupted when the block ends."""
    experiment = Request(preset, overrides).experiment()
    prepare(experiment.task, experiment.data.devices)
    folder.mkdir()
    variables = {
        "FEDRIG_EXPERIMENT": preset,
        "FEDRIG_SET": " ".join(overrides),
        "FEDRIG_WORKERS": str(experiment.workers),
        "FEDRIG_DATA": str(data_root()),
        "FEDRIG_RUNS": str(folder),
        "FEDRIG_OUT": "runs",
        "FEDRIG_PORT": "0",
    }
    with tempfile.TemporaryDirectory(dir=folder.parent) as staging:
        stage(Path(staging))
        project = ComposeProject(Path(staging), variables)
        try:
            project.call("up", "--detach", "--build", "server")
            yield Standing(project, folder)
            project.call("stop", "server")
        finally:
            project.call("down", "--volumes", "--timeout", "0")
