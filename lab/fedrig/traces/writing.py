"""Writes a command's output whole or not at all, and never over a file unasked."""

import csv
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fedrig_core.errors import InputError
from fedrig_core.traces.csv_file import COLUMNS, MAX_CSV_BYTES
from fedrig_core.traces.trace import Trace


def check_free(out: Path, force: bool, *sources: Path) -> None:
    """Refuses an output that would replace a file unasked. Call it first, so that no work is wasted."""
    with suppress(OSError):  # whatever is wrong with the path shows in writing
        if out.exists():
            if not out.is_file():
                raise InputError(f"{out} is not a file. Give a file's name.")
            if any(source.exists() and out.samefile(source) for source in sources):
                raise InputError(f"{out} is also the file to read. Choose another name.")
            if not force:
                raise InputError(f"{out} exists already. Choose another name, or add --force to replace it.")


@contextmanager
def replacing(out: Path) -> Iterator[Path]:
    """Yields a path to write to, which becomes `out` if nothing fails."""
    draft = out.parent / f".fedrig-{os.getpid()}{out.suffix}"
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        draft.replace(out)
    except OSError as error:
        raise InputError(f"Cannot write {out}: {error.strerror}. Choose another place.") from error
    finally:
        with suppress(OSError):
            draft.unlink()


def write_text(text: str, out: Path) -> None:
    with replacing(out) as draft:
        draft.write_text(text, encoding="utf-8")


def write_csv(trace: Trace, out: Path) -> None:
    """Writes a CSV file that reads back as exactly `trace`."""
    with replacing(out) as draft:
        with draft.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(COLUMNS)
            offsets = trace.offsets.tolist()
            for index, period in enumerate(map(_as_text, trace.periods_s.tolist())):
                edges_s = trace.edges_s[offsets[index] : offsets[index + 1]].tolist()
                times = [*map(_as_text, edges_s)] or ["", ""]
                name = trace.names[index]
                writer.writerows((name, *pair, period) for pair in zip(times[::2], times[1::2], strict=True))
        if draft.stat().st_size > MAX_CSV_BYTES:
            raise InputError(f"{out} would pass the limit of {MAX_CSV_BYTES:,} bytes. Use fewer devices.")


def _as_text(seconds: float) -> str:
    return repr(seconds + 0.0).removesuffix(".0")


def quoted_path(out: Path) -> str:
    """Returns the path as a TOML string. A bare name gets its folder, or it would name something shipped."""
    return json.dumps(
        out.as_posix() if out.suffix else f"{out.parent.as_posix()}/{out.name}", ensure_ascii=False
    )
