"""Checks a run that is started from an earlier run's folder against what that run recorded."""

from pathlib import Path

from fedrig.launch.resumption import beginning, has_begun
from fedrig.run_terminal import Terminal
from fedrig_core.data.prepared import data_root
from fedrig_core.errors import InputError
from fedrig_core.loading.files import FILE_NAME, locate
from fedrig_core.record.environment import changes_between
from fedrig_core.record.events import Event, RunCreated
from fedrig_core.record.log import Listener
from fedrig_server.federation import Federation
from fedrig_server.run_opening import data_sha256


def repeated_run(source: str) -> RunCreated | None:
    """Returns the first event of the run whose saved experiment `source` is, if it is one."""
    try:
        path = locate(source)[0]
    except InputError:  # on a SuperLink, `source` names a file in the app's folder
        return None
    return beginning(path.parent)[0] if path.name == FILE_NAME and has_begun(path.parent) else None


def check_repeated_data(source: str, federation: Federation) -> None:
    if created := repeated_run(source):
        mend = f"To run on the data that is here, copy {FILE_NAME} and any inputs to another folder."
        _check_same_data(source, created, federation, mend)


def warn_of_changes(source: str) -> Listener:
    """Returns a listener that compares the new run's versions and processor with the repeated run's.

    It goes by the new run's own record, since a container has other versions than this process.
    """
    earlier = repeated_run(source)

    def listen(event: Event) -> None:
        if earlier and isinstance(event, RunCreated) and (changes := changes_between(earlier, event)):
            Terminal().say(f"Warning: This repeats a run with {changes}", "yellow")

    return listen


def check_resumed_data(folder: Path, federation: Federation) -> None:
    if created := beginning(folder)[0]:
        _check_same_data(str(folder), created, federation, "Then resume it.")


def _check_same_data(where: str, created: RunCreated, federation: Federation, mend: str) -> None:
    task, devices = federation.experiment.task, federation.experiment.data.devices
    is_comparable = (created.experiment["task"], created.experiment["data"]["devices"]) == (task, devices)
    if not created.data_sha256 or not is_comparable:
        return
    if (found := data_sha256(federation)) and found != created.data_sha256:
        folder = data_root() / federation.task.folder_name(devices)
        raise InputError(
            f"{where}: that run had other {task} data than {folder} holds. Its samples have the SHA-256 "
            f"{created.data_sha256[:12]}, and these {found[:12]}. Copy the folder {folder.name} from that "
            f"run's FEDRIG_DATA, or give the same files to 'fedrig data prepare {task} --from'. {mend}"
        )
