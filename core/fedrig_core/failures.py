"""Turns an exception that fedrig did not raise itself into one message."""

import errno
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

from fedrig_core.errors import FedrigError, InputError
from fedrig_core.frames import failing_line, is_users_module

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
_MAX_TEXT_CHARACTERS = 1000


class Culprit:
    """Names a user's file or class in the message for each of its faults."""

    def __init__(self, label: object) -> None:
        self._label = label

    def message(self, fault: object) -> str:
        return f"{self._label}: {fault}."

    def refuse(self, fault: object) -> NoReturn:
        raise InputError(self.message(fault))

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Turns a ValueError, from a check of what the user's code returned, into that code's fault."""
        try:
            yield
        except ValueError as error:
            self.refuse(error)


def explain(error: BaseException, default_path: Path | None = None) -> FedrigError | None:
    """Returns the error to show, if the cause is the user's code, a file or a lack of memory."""
    if isinstance(error, FedrigError):
        return error
    line = failing_line(error)
    if isinstance(error, OSError) and (line is None or error.errno in DISK_FULL):
        path, reason = error.filename or default_path, error.strerror or error
        return FedrigError(f"Cannot use {path}: {reason}." if path else f"The system reports: {reason}.")
    if line is not None:
        return InputError(f"{line}: {summarise(error)}.")
    if isinstance(error, MemoryError) or "can't allocate memory" in str(error):  # PyTorch's RuntimeError
        return FedrigError("This machine ran out of memory. Use fewer devices, less data or a smaller model.")
    return None


def describe_failure(
    error: BaseException, user_files: Sequence[str], default_path: Path | None = None
) -> str:
    """Returns a message for any error in a run. A model made of stock layers has no line of the user's."""
    if shown := explain(error, default_path):
        return str(shown)
    where = f"While running {' and '.join(user_files)}" if user_files else "The run failed"
    return f"{where}: {summarise(error)}."


def summarise(error: BaseException) -> str:
    """Returns the error's kind and text, without a full stop."""
    if isinstance(error, SystemExit):
        return f"it tried to exit with {error.code or 0!r}, and should return or raise an error"
    text = " ".join(str(error).split())[:_MAX_TEXT_CHARACTERS].rstrip(".")
    if isinstance(error, ModuleNotFoundError) and error.name and is_users_module(error.name):
        text += ". Import a module of your own at the top of the file, and not inside a function"
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


@contextmanager
def exporting_to(folder: Path, other_place: str) -> Iterator[None]:
    """Makes `folder`, and explains a failure to write in it. `other_place` says how to write elsewhere."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        mend = "Make space" if error.errno in DISK_FULL else "Close it if a spreadsheet has it open"
        path = error.filename or folder
        raise InputError(f"Cannot write {path}: {error.strerror}. {mend}. {other_place}") from error


def tells_of_full_disk(message: str) -> bool:
    """Returns whether another process's error message says that the disk is full."""
    return any(os.strerror(code) in message for code in DISK_FULL)


@contextmanager
def explained(explanation: Callable[[BaseException], FedrigError | None] = explain) -> Iterator[None]:
    """Raises the explanation of the block's error in its place. An error without one is fedrig's fault."""
    try:
        yield
    except (FedrigError, KeyboardInterrupt):
        raise
    except BaseException as error:
        if shown := explanation(error):
            raise shown from error
        raise
