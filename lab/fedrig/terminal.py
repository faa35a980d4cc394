"""Prints text, sizes and times to the terminal. Every command loads this, so it loads little."""

from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn, TimeRemainingColumn


def plain_console(stderr: bool = False) -> Console:
    """Returns a console that prints names from users and workers as they are, and never as markup."""
    return Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=stderr)


def printable(text: str) -> str:
    """Escapes the control characters in `text`, which could otherwise drive the terminal."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def say(text: str, style: str | None = None, stderr: bool = False) -> None:
    plain_console(stderr).print(printable(text), style=style)


def say_about(name: str, text: str, style: str | None = None) -> None:
    say(f"{name}: {text}", style)


def progress_bar(console: Console, **options: Any) -> Progress:
    """Returns a bar that shows only on a terminal, and disappears when it stops."""
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn()
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal, **options)


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def size(byte_count: float) -> str:
    unit, scale = next(pair for pair in (("GB", 1e9), ("MB", 1e6), ("kB", 0)) if byte_count >= pair[1])
    return f"{byte_count / (scale or 1e3):,.1f} {unit}"


def rate(mbps: float) -> str:
    unit, scale = ("Gbit/s", 1e3) if mbps >= 1e3 else ("Mbit/s", 1)
    return f"{float(f'{mbps / scale:.3g}'):g} {unit}"
