"""Finds the user's own line in a traceback or in a thread's stack."""

import os
import sys
import traceback
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import FrameType
from typing import NoReturn

MODULE_PREFIX = "fedrig_own_"  # of the module that a user's file runs as
_FEDRIG_PACKAGES = {"fedrig_core", "fedrig_server", "fedrig_client"}
_folders: set[Path] = set()


def add_user_folder(folder: Path) -> None:
    """Counts the modules that are imported from `folder` as the user's code, from now on."""
    _folders.add(folder)
    _report_hard_exits()


def failing_line(error: BaseException) -> str | None:
    """Returns "FILE, line N" for the last line of the user's code that `error` passed."""
    return _first_user_line(reversed(list(traceback.walk_tb(error.__traceback__))))


def running_line(frame: FrameType | None) -> str | None:
    """Returns "FILE, line N" for the innermost line of the user's code in the stack that ends at `frame`."""
    return _first_user_line(traceback.walk_stack(frame)) if frame else None


def is_users_doing(frame: FrameType) -> bool:
    """Returns whether the user's code has led to `frame`, with no other module of fedrig's between."""
    for each, _ in traceback.walk_stack(frame):
        if _is_users(each):
            return True
        if _package_of(each) in _FEDRIG_PACKAGES and each.f_globals is not frame.f_globals:
            break
    return False


def is_users_module(name: str) -> bool:
    """Returns whether a module of this name lies beside one of the user's files."""
    stems = [folder.joinpath(*name.split(".")) for folder in list(_folders)]
    return any(stem.with_suffix(".py").is_file() or any(stem.glob("*.py")) for stem in stems)


def _first_user_line(frames: Iterable[tuple[FrameType, int]]) -> str | None:
    return next((f"{each.f_code.co_filename}, line {line}" for each, line in frames if _is_users(each)), None)


def _is_users(frame: FrameType) -> bool:
    """Goes by the module's name too, since a virtual environment may lie in the user's folder."""
    package, file = _package_of(frame), frame.f_code.co_filename
    if package.startswith("fedrig"):
        return package.startswith(MODULE_PREFIX) and not file.startswith("<")  # not generated code
    stems = [str(folder / package) for folder in list(_folders)]
    return bool(package) and any(file == f"{stem}.py" or file.startswith(stem + os.sep) for stem in stems)


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]


@cache
def _report_hard_exits() -> None:
    """Wraps `os._exit`, with which the user's code could end a run in silence and with status 0."""
    real_exit, pid = os._exit, os.getpid()

    def _exit(status: int) -> NoReturn:
        caller = sys._getframe(1)
        if os.getpid() != pid or not _is_users(caller):  # a forked process ends this way by design
            real_exit(status)
        packages = {_package_of(frame) for frame, _ in traceback.walk_stack(caller)}
        if status == 0 and packages & _FEDRIG_PACKAGES:  # so the run can end in good order
            raise SystemExit(status)
        print(f"Error: {running_line(caller)}: it called os._exit({status}).", file=sys.stderr, flush=True)
        real_exit(status or 1)

    os._exit = _exit
