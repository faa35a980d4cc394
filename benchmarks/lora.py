"""Measures the LoRA example's traffic on containers, and its memory in the simulator.

It downloads the model, and needs about 5 GB of memory.

Two containers run three rounds with the real DistilGPT2, and tc counts their bytes. The simulator then plays
one round in which every device trains and is scored, with 10 devices and with 100.
"""

import json
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.containers import check_succeeded, fedrig_command, peak_rss_bytes, summary_of
from benchmarks.report import Check, finish
from fedrig_core.record.events import Evaluated, RunCreated, RunStarted, TaskEnded
from fedrig_core.record.log import EventReader, read_events

EXPERIMENT = str(Path(__file__).parents[1] / "examples" / "lora" / "experiment.toml")
ADAPTER_BYTES = 6 * 4 * (768 + 2304) * 4  # layers × rank × the widths of c_attn × float32
WORKERS = 2
TRIAL_TASKS = 3 * WORKERS  # that carry the model, before round 1
SERVICES = {"server": "down", "worker": "up"}  # and the direction in which each sends
# Headers add 4.6%. The rest is the control stream, and acknowledgements of the other direction.
MOST_OVERHEAD = 1.25
MOST_MEMORY_RATIO = 1.3
_WATCH = "while :; do tc -stats -json qdisc show; sleep 0.1; done"


class SentBytes:
    """Follows how many bytes a container has sent through fedrig's root qdisc, control stream and all."""

    def __init__(self, container: str) -> None:
        self.total = 0
        self._reader = threading.Thread(target=self._follow, args=(container,))
        self._reader.start()

    def final(self) -> int:
        self._reader.join()  # it ends with the container
        return self.total

    def _follow(self, container: str) -> None:
        command, last = ["docker", "exec", container, "sh", "-c", _WATCH], 0
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            for line in process.stdout or ():
                with suppress(json.JSONDecodeError):  # the last line may be cut off
                    now = sum(each["bytes"] for each in json.loads(line) if each["kind"] == "htb")
                    self.total += now - last if now >= last else now  # a new qdisc counts from 0
                    last = now


def _containers(folder: Path, service: str) -> list[str]:
    filters = f"--filter=volume={folder}", f"--filter=label=com.docker.compose.service={service}"
    return subprocess.check_output(["docker", "ps", "--quiet", *filters], text=True).split()


def on_containers(folder: Path) -> Iterator[Check]:
    settings = "rounds=3", f"fleet.workers={WORKERS}", "fleet.speed=0.2"
    counters: dict[str, list[SentBytes]] = {}
    with subprocess.Popen(fedrig_command(EXPERIMENT, folder, settings, "--on", "docker")) as process:
        while process.poll() is None and not counters:
            if len(_containers(folder, "worker")) == WORKERS:  # the server starts first
                counters = {name: [*map(SentBytes, _containers(folder, name))] for name in SERVICES}
            time.sleep(0.5)
    check_succeeded(process)
    events = list(read_events(folder))
    summary = summary_of(folder)
    tasks = [each for each in events if isinstance(each, TaskEnded) and each.outcome == "accepted"]
    losses = [each.loss for each in events if isinstance(each, Evaluated)]
    model_bytes = next(each.model_bytes for each in events if isinstance(each, RunCreated))
    link = summary["enforcement"]["link"]
    yield Check("links shaped by", link, "tc", link == "tc")
    yield Check("tasks accepted", len(tasks), "12", len(tasks) == 12)
    yield Check("test loss after round 1", losses[0])
    yield Check("test loss after round 3", losses[-1], "lower", losses[-1] < losses[0])
    yield Check("bytes of the model as sent", model_bytes, f"{ADAPTER_BYTES}", model_bytes == ADAPTER_BYTES)
    for name, direction in SERVICES.items():
        sent = sum(each.final() for each in counters[name])
        ratio = sent / ((TRIAL_TASKS + len(tasks)) * ADAPTER_BYTES)
        yield Check(f"bytes {direction} by tc, with the trial tasks", sent)
        yield Check(
            "  over an adapter a task",
            ratio,
            f"1 to {MOST_OVERHEAD}",
            1 <= ratio <= MOST_OVERHEAD,
        )


def simulated_peaks(folder: Path, devices: int) -> tuple[int, int]:
    """Returns the peak resident bytes of a whole run, and those while its round is played.

    Every device trains and is scored. The second figure keeps start-up and saving from hiding any growth.
    """
    settings = "rounds=1", f"data.devices={devices}", "training.max_samples=4", "fleet.gpu=false"
    reader, seen, peak, in_round = EventReader(folder), set(), 0, 0
    command = fedrig_command(EXPERIMENT, folder, settings, "--on", "sim")
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            seen |= set(map(type, reader.new_events()))
            with suppress(OSError, IndexError, psutil.NoSuchProcess):
                peak = peak_rss_bytes(process.pid)
                if RunStarted in seen and Evaluated not in seen:
                    in_round = max(in_round, psutil.Process(process.pid).memory_info().rss)
            time.sleep(0.02)
    check_succeeded(process)
    return peak, in_round


def in_the_simulator(scratch: Path) -> Iterator[Check]:
    few, many = (simulated_peaks(scratch / f"sim-{devices}", devices) for devices in (10, 100))
    for when, of_few, of_many in zip(("the whole run", "its round"), few, many, strict=True):
        ratio = of_many / of_few
        yield Check(f"peak MB in {when}, 10 and 100 devices", f"{of_few / 1e6:.0f}, {of_many / 1e6:.0f}")
        yield Check("  their ratio", ratio, f"≤ {MOST_MEMORY_RATIO}", ratio <= MOST_MEMORY_RATIO)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name).resolve()
        finish([*on_containers(scratch / "containers"), *in_the_simulator(scratch)])


if __name__ == "__main__":
    main()
