"""What a run's log says before the first round, and again when the run is resumed."""

from datetime import datetime
from itertools import count
from pathlib import Path

from fedrig_core import __version__
from fedrig_core.devices.corruption import Corruption
from fedrig_core.experiment.files import FILE_NAME, input_digests, save_experiment
from fedrig_core.record import events
from fedrig_core.record.environment import changes_since, describe_environment
from fedrig_core.userfiles import read_toml
from fedrig_server.federation import Federation


def create_run(federation: Federation, folder: Path, replay_of: str | None) -> events.RunCreated:
    """Saves the experiment and its files in `folder`, and returns the log's first event."""
    saved = folder / FILE_NAME  # there already if the run was killed in its first round
    experiment = read_toml(saved) if saved.exists() else save_experiment(federation.experiment, folder)
    labels = federation.label_samples(slice(None))
    return events.RunCreated(
        fedrig_version=__version__,
        created_at=datetime.now().astimezone().isoformat(timespec="seconds"),
        environment=describe_environment(),
        experiment=experiment,
        input_sha256=input_digests(folder),
        corrupt_devices=sorted(Corruption(federation.experiment).devices),
        replay_of=replay_of,
        algorithm_label=federation.algorithm.label,
        model_bytes=federation.initial_model.nbytes,
        class_counts=federation.population.class_counts,
        trace_assignment=federation.population.trace_assignment,
        step_time_is_estimate=federation.step_times.is_estimate,
        device_names=list(federation.data.device_names if federation.data else ()),
        class_samples=federation.class_samples(),
        label_samples=dict(zip(federation.task.label_names or map(str, count()), labels, strict=False)),
    )


def opening_notices(federation: Federation) -> list[events.Notice]:
    """Returns what the user should know about a new run's data and settings."""
    return [events.Notice(level="info", text=note) for note in federation.task.notes]


def resumption_events(created: events.RunCreated, after_round: int) -> list[events.Event]:
    """Returns the events that follow the checkpoint in a resumed run's log."""
    resumed = events.RunResumed(
        fedrig_version=__version__, after_round=after_round, environment=describe_environment()
    )
    if not (changes := changes_since(created)):
        return [resumed]
    text = f"After round {after_round}, this run carries on with {changes}"
    return [resumed, events.Notice(level="warning", text=text)]
