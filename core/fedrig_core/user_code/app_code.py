"""Imports and calls the code of a user's Flower app, on the server and on the workers alike."""

import importlib
import pkgutil
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

from fedrig_core.errors import InputError
from fedrig_core.failures import summarise
from fedrig_core.frames import add_user_folder

T = TypeVar("T")


@contextmanager
def entered(folder: Path) -> Iterator[None]:
    """Makes the app's folder the working one, and its modules importable, inside the block."""
    roots = [str(root) for root in (folder, folder / "src") if root.is_dir()]
    for module in pkgutil.iter_modules(roots):
        if module.name in sys.stdlib_module_names:
            raise InputError(f"The app's module '{module.name}' would hide Python's own. Rename it.")
    sys.path[:0] = roots
    for root in roots:
        add_user_folder(Path(root))
    importlib.invalidate_caches()
    try:
        with chdir(folder):
            yield
    finally:
        for name in [name for name, module in list(sys.modules.items()) if _lies_in(module, folder)]:
            del sys.modules[name]
        sys.path[:] = [entry for entry in sys.path if entry not in roots]


def load(folder: Path, reference: str, kind: type[T]) -> T:
    """Imports the object that `module:attribute` names, which must come from the app itself."""
    module_name, _, attribute = reference.partition(":")
    place = f"the app's pyproject.toml names '{reference}'"
    try:
        module = importlib.import_module(module_name)
        found = attrgetter(attribute)(module) if _lies_in(module, folder) else None
    except (Exception, SystemExit) as error:
        is_missing = isinstance(error, ModuleNotFoundError)
        mend = " List what the app imports under dependencies, in that file." if is_missing else ""
        raise InputError(f"{place}, which cannot be loaded: {describe(folder, error)}.{mend}") from error
    if not _lies_in(module, folder):
        raise InputError(f"{place}, but '{module_name}' is a module outside the app. Rename the app's own.")
    if not isinstance(found, kind):
        raise InputError(f"{place}, which is not a {kind.__name__}.")
    return found


def describe(folder: Path, error: BaseException) -> str:
    """Returns the error's text, with the last line of the app's own code that it passed."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if Path(frame.filename).is_relative_to(folder)]
    place = (
        f" ({Path(own[-1].filename).relative_to(folder).as_posix()}, line {own[-1].lineno})" if own else ""
    )
    what = summarise(error) if isinstance(error, SystemExit) else f"{type(error).__name__}: {error}"
    return what + place


def names_a_line(description: str) -> bool:
    """Returns whether `describe` found a line of the app. It finds none if a function is missing."""
    return bool(re.search(r", line \d+\)$", description))


def _lies_in(module: object, folder: Path) -> bool:
    attributes = getattr(module, "__dict__", {})  # some libraries' modules import things when asked
    path = attributes.get("__file__")
    return isinstance(path, str) and Path(path).is_relative_to(folder)
