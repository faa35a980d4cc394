"""Simulated runs whose times can be worked out by hand.

A task downloads for 2 s, trains for ten steps and uploads for 3 s. A step takes 1 s on a `quick` device
and 3 s on a `slow` one, so their tasks take 15 s and 35 s. The window is 10 s and the deadline 20 s.
"""

from dataclasses import dataclass
from itertools import count
from pathlib import Path

from fedrig.launch.common import Request
from fedrig_core.record import events
from fedrig_server.run import simulate
from fedrig_server.run_folder import RunRecord

MODEL_BYTES = 6_653_480
PROFILES = f"""
[classes.quick]
step_ms.mnist = 1000

[classes.slow]
step_ms.mnist = 3000

[links.steady]
downlink_mbps = {MODEL_BYTES * 8e-6 / 2}
uplink_mbps = {MODEL_BYTES * 8e-6 / 3}
"""
EXPERIMENT = """
task = "mnist"
rounds = 1
data = { devices = 4 }
training = { max_samples = 100 }
round = { window_s = 10, deadline_s = 20, update_fraction = 0.0 }
fleet = { timing_only = true, gpu = false }

[population]
scenario = "DH"
profiles = ["profiles.toml"]
mix = { quick = 1 }
links = ["steady"]
uniform_class = "quick"
uniform_link = "steady"
"""
ALWAYS = [(0, 1000)]


def mix(slow_share):
    return f"population.mix={{quick = {1 - slow_share}, slow = {slow_share}}}"


@dataclass
class Run:
    folder: Path
    history: list
    summary: dict

    def _all(self, kind):
        return [event for event in self.history if isinstance(event, kind)]

    @property
    def tasks(self):
        return self._all(events.TaskEnded)

    @property
    def rounds(self):
        return self._all(events.RoundEnded)

    @property
    def cohorts(self):
        return self._all(events.CohortSelected)

    @property
    def evaluations(self):
        return self._all(events.Evaluated)

    @property
    def verdicts(self):
        return [(task.outcome, task.cause) for task in self.tasks]

    @property
    def lengths_s(self):
        return [each.end_s - each.start_s for each in self.rounds]


class Rig:
    def __init__(self, folder):
        self.folder, self._numbers = folder, count(1)
        self.file = folder / "experiment.toml"
        self.file.write_text(EXPERIMENT)
        (folder / "profiles.toml").write_text(PROFILES)

    def trace(self, *devices):
        """Overrides for scenario H, given each device's online intervals."""
        rows = [
            f"{device},{start},{end},1000"
            for device, intervals in enumerate(devices)
            for start, end in intervals or [("", "")]
        ]
        path = self.folder / "trace.csv"
        path.write_text("\n".join(["device,start_s,end_s,period_s", *rows]))
        return "population.scenario=H", f"population.trace={path}", f"data.devices={len(devices)}"

    def profiles_for(self, task):
        """The same step times for another task, whose small model moves in no time."""
        path = self.folder / f"{task}-profiles.toml"
        path.write_text(PROFILES.replace("mnist", task))
        return path

    def federation(self, *overrides):
        request = Request(str(self.file), overrides)
        return request.federation(request.experiment(), networked=False)

    def run(self, *overrides, source=None, script=None):
        request = Request(str(source or self.file), overrides, self.folder / f"run-{next(self._numbers)}")
        with request.blamed():
            federation = request.federation(request.experiment(), networked=False)
        history = []
        record = RunRecord(federation, request.claim_folder(), [history.append])
        with record.recording():
            simulate(federation, record, script)
        return Run(request.out, history, record.figures())
