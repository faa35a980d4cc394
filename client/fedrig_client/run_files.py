"""Gives a worker a run's code, data and device state: the server's own files if it sees them, or copies."""

import asyncio
import json
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path, PureWindowsPath

import grpc

from fedrig_client.fetching import StateCourier, fetch_folder
from fedrig_core.data.prepared import cannot_write, data_root, is_prepared
from fedrig_core.experiment.choices import replace_paths
from fedrig_core.net.rig_pb2 import RunFiles, Welcome
from fedrig_core.net.run_files import preparation_time_ns
from fedrig_core.user_code.data_manifest import is_named_by_content

DATA_ROOT_KEY = "data-root"  # of the run config, where the data is not in the worker's FEDRIG_DATA


async def localise(welcome: Welcome, channel: grpc.aio.Channel, run: AsyncExitStack) -> StateCourier | None:
    """Fetches what the worker cannot see, and points `welcome` at the copies. `run` clears them away.

    Returns what carries the devices' state, unless the worker can use the server's own folder for it.
    """
    files, is_shared = welcome.files, _sees_run_folder(welcome.files)
    if files.data_name and (root := await _data_root_for(files, channel, is_shared)) != data_root():
        welcome.run_config[DATA_ROOT_KEY] = str(root)
    if is_shared:
        return None
    scratch = _scratch_folder(run)
    copies = {}
    for number, folder in enumerate(files.code_folders):
        name = PureWindowsPath(folder).name  # it takes either kind of slash
        # The user's code may write into its folder, so it never runs in the cache.
        cached, copies[folder] = await fetch_folder(channel, folder, name), scratch / str(number) / name
        await asyncio.to_thread(shutil.copytree, cached, copies[folder])
    if "experiment" in welcome.run_config:
        values = json.loads(welcome.run_config["experiment"])
        replace_paths(values, lambda key, name: _moved(name, copies))
        welcome.run_config["experiment"] = json.dumps(values)
    if welcome.hosting.folder:
        welcome.hosting.folder = str(copies[welcome.hosting.folder])
    (states := scratch / "state").mkdir()
    welcome.state_dir = str(states)
    return StateCourier(channel, states)


def _scratch_folder(run: AsyncExitStack) -> Path:
    # On Windows, a ClientApp's process that is just being killed still holds its working folder.
    scratch = tempfile.TemporaryDirectory(prefix="fedrig-", ignore_cleanup_errors=True)
    return Path(run.enter_context(scratch)).resolve()


def _sees_run_folder(files: RunFiles) -> bool:
    try:
        return Path(files.token_path).read_bytes() == files.token.encode()
    except OSError:
        return False


async def _data_root_for(files: RunFiles, channel: grpc.aio.Channel, sees_run_folder: bool) -> Path:
    """Returns a folder that holds the server's data under its name. The worker's own data stays as it is."""
    own = data_root() / files.data_name
    if not is_named_by_content(files.data_name):
        if sees_run_folder and preparation_time_ns(own) == files.data_prepared_ns:
            return data_root()
        return (await fetch_folder(channel, files.data_folder, files.data_name)).parent
    if not is_prepared(own):  # a user's task looks for it there, and nowhere else
        fetched = await fetch_folder(channel, files.data_folder, files.data_name)
        try:
            fetched.rename(own)
        except OSError as error:
            if not is_prepared(own):  # another worker on this machine may have been quicker
                raise cannot_write(own, error) from error
    return data_root()


def _moved(name: str, copies: Mapping[str, Path]) -> str:
    """Returns where the server's file is here. A worker reads no file outside the copied folders."""
    for folder, copy in copies.items():
        if name.startswith((f"{folder}/", f"{folder}\\")):
            return str(copy / name[len(folder) + 1 :])
    return name
