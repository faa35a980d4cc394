"""Runs an experiment in the simulator, or replays an earlier run there, for `fedrig run --on sim`."""

from contextlib import nullcontext
from pathlib import Path

from fedrig.launch.common import Request
from fedrig.launch.live_page import announce, stay_up
from fedrig.launch.recorded_run import run_and_report
from fedrig.launch.repetition import repeated_run, warn_of_changes
from fedrig.launch.resumption import beginning
from fedrig.run_terminal import Terminal
from fedrig_core.errors import InputError
from fedrig_core.loading.files import FILE_NAME, load_experiment
from fedrig_core.record.log import read_events
from fedrig_server.dashboard.serving import Dashboard
from fedrig_server.run import simulate
from fedrig_server.run_folder import RunRecord
from fedrig_server.schedules.choosing import check_replayable
from fedrig_server.schedules.replay import Script, script_of

SIMULATION_PORT = 8790


def run_simulated(
    request: Request, replay: Path | None = None, port: int | None = SIMULATION_PORT, stay: bool = False
) -> int:
    """Simulates the run, and returns the exit status. With `port=None` there is no live page."""
    script = None if replay is None else _script_of(replay)
    federation = request.federation(request.experiment(), networked=False)
    if script and replay:
        check_replayable(federation.experiment, load_experiment(str(replay / FILE_NAME)), script, str(replay))
    replay_of = replay.resolve().name if replay else None
    if request.begun and (created := beginning(request.begun)[0]) and created.replay_of != replay_of:
        raise InputError(f"{request.begun} has to be resumed with the --replay that it began with, if any.")
    if not replay and (repeated := repeated_run(request.source)) and repeated.replay_of:
        Terminal().say(
            f"Warning: That run replayed {repeated.replay_of}. To repeat it, give its folder as --replay.",
            "yellow",
        )
    replayed = beginning(replay)[0] if replay else None

    def run(record: RunRecord) -> None:
        record.replayed_experiment = replayed.experiment if replayed else None
        simulate(federation, record, script)

    folder = request.claim_folder()
    dashboard = None if port is None else _dashboard_near(port)
    with dashboard or nullcontext():
        listeners, digest = [warn_of_changes(request.source)], dashboard.digest if dashboard else None
        status = run_and_report(federation, folder, run, listeners, replay_of, digest)
        if stay and dashboard and status == 0:
            stay_up("The dashboard stays")
    return status


def _dashboard_near(port: int) -> Dashboard | None:
    """Opens a dashboard on `port`, or else on any free one. A simulation goes on even without it."""
    remark = ""
    for each in (port, 0):
        try:
            dashboard = Dashboard("127.0.0.1", each)
        except OSError as error:
            remark = f" (port {port}: {error.strerror})"
        else:
            announce(dashboard.url, remark)
            return dashboard
    Terminal().say(f"Warning: this run has no live page{remark}.", "yellow")
    return None


def _script_of(run: Path) -> Script:
    if not (script := script_of(read_events(run))):
        raise InputError(f"--replay {run}: that run completed no round.")
    return script
