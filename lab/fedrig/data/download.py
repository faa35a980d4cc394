"""Downloads one file with a progress bar, resumes it after a break, and checks its checksum."""

import hashlib
import os
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.progress import DownloadColumn, Progress, TransferSpeedColumn

from fedrig.terminal import plain_console, printable, say
from fedrig_core.data.prepared import cannot_write
from fedrig_core.errors import InputError
from fedrig_core.failures import DISK_FULL

_TIMEOUT_S = 30
_MAX_ATTEMPTS = 20  # at one address, and only while each gets further than the last
_MAX_WAITS, _USUAL_WAIT_S, _LONGEST_WAIT_S = 3, 10, 600  # for a server that limits requests


@dataclass(frozen=True)
class Checksum:
    """Holds a file's expected hash, and checks a file against it."""

    algorithm: str  # as hashlib names it
    value: str

    def fault_of(self, path: Path) -> str | None:
        with path.open("rb") as file:
            found = hashlib.file_digest(file, lambda: hashlib.new(self.algorithm, usedforsecurity=False))
        if found.hexdigest() == self.value:
            return None
        return f"its {self.algorithm.upper()} is {found.hexdigest()}, not {self.value}"


class _Failed(Exception):
    """Says why one address did not give the file."""


def tell(text: str) -> None:
    say(text, stderr=True)


def addresses_of(task: str, name: str, homes: Sequence[str]) -> list[str]:
    """Returns the file's URLs at the usual `homes`, or at the mirror that the user has named."""
    mirror = os.environ.get(f"FEDRIG_{task.upper()}_URL")
    return [f"{home.rstrip('/')}/{name}" for home in ([mirror] if mirror else homes)]


def download(addresses: Sequence[str], path: Path, checksum: Checksum | None, by_hand: str) -> Path:
    """Fetches `path` unless it is there and whole. Without a `checksum`, the server's is used."""
    from filelock import FileLock

    part, failures = path.with_name(f"{path.name}.part"), []
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.parent / ".lock"):  # or two runs would append to one part
            if path.is_file() and not (checksum and checksum.fault_of(path)):
                return path
            for address in addresses:
                try:
                    _complete(address, part, checksum)
                except _Failed as failure:
                    failures.append(f"{address}: {failure}")
                else:
                    return part.replace(path)
    except OSError as error:
        if error.errno in DISK_FULL:  # the part would keep the disk full
            part.unlink(missing_ok=True)
        raise cannot_write(path, error) from error
    kept = " What arrived is kept, and the next try goes on from there." if _size(part) else ""
    raise InputError(printable(f"Cannot download {path.name}. {'; '.join(failures)}.{kept} {by_hand}"))


def _size(part: Path) -> int:
    return part.stat().st_size if part.exists() else 0


def _complete(address: str, part: Path, checksum: Checksum | None) -> None:
    import httpx

    reason, has_restarted, waits = "", False, 0
    for _ in range(_MAX_ATTEMPTS):
        had_bytes = _size(part)
        try:
            stated = _fetch_rest(address, part)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            reason = str(error).splitlines()[0] if str(error) else "no answer"
            if isinstance(error, httpx.HTTPStatusError) and error.response.status_code == 429:
                wait_s, waits = _stated_wait_s(error.response.headers), waits + 1
                reason = f"the server limits requests (status 429), so try again in {wait_s} s"
                if waits <= _MAX_WAITS and wait_s <= _LONGEST_WAIT_S:
                    tell(f"{address} limits requests. Waiting {wait_s} s, then trying again.")
                    time.sleep(wait_s)
                    continue
            if _size(part) > had_bytes:
                continue
            break
        expected = checksum or stated
        if not (fault := expected and expected.fault_of(part)):
            return
        part.unlink()
        reason = f"the download is damaged ({fault})"
        if not had_bytes or has_restarted:  # otherwise the earlier bytes may be to blame
            break
        has_restarted = True
    raise _Failed(reason)


def _stated_wait_s(headers: Mapping[str, str]) -> int:
    """Reads how long to wait from `Retry-After: 55`, or from Hugging Face's `RateLimit: ...;t=55`."""
    stated = re.search(r"\bt=([0-9]{1,9})", headers.get("ratelimit", ""))
    stated = stated or re.fullmatch(r"([0-9]{1,9})", headers.get("retry-after", ""))
    return int(stated[1]) + 1 if stated else _USUAL_WAIT_S  # the server has rounded its figure


def _fetch_rest(address: str, part: Path) -> Checksum | None:
    """Downloads what `part` still lacks, and returns the checksum that the server states, if any."""
    import httpx

    start = _size(part)
    headers = {"Accept-Encoding": "identity"}  # the checksum is of the file, not of a recompressed one
    if start:
        headers["Range"] = f"bytes={start}-"
    with httpx.stream("GET", address, headers=headers, follow_redirects=True, timeout=_TIMEOUT_S) as response:
        is_partial = response.status_code == httpx.codes.PARTIAL_CONTENT
        stated_range = response.headers.get("content-range", "")
        is_misplaced = is_partial and not stated_range.startswith(f"bytes {start}-")
        if start and (is_misplaced or response.status_code == httpx.codes.REQUESTED_RANGE_NOT_SATISFIABLE):
            part.unlink()
            return _fetch_rest(address, part)
        response.raise_for_status()
        start = start if is_partial else 0  # a server may ignore the range, and send everything
        length = int(response.headers.get("content-length", 0))
        columns = (*Progress.get_default_columns(), DownloadColumn(), TransferSpeedColumn())
        with (
            part.open("ab" if start else "wb") as file,
            Progress(*columns, console=plain_console(stderr=True)) as progress,
        ):
            bar = progress.add_task(part.stem, total=start + length if length else None, completed=start)
            for piece in response.iter_raw():
                file.write(piece)
                progress.advance(bar, len(piece))
    # Hugging Face states a large file's SHA-256 as it redirects to the file.
    tags = " ".join(hop.headers.get("x-linked-etag", "") for hop in (*response.history, response))
    stated = re.search(r"\b[0-9a-f]{64}\b", tags)
    return Checksum("sha256", stated[0]) if stated else None
