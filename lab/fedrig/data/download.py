"""Downloading one file, with a progress bar and a checksum."""

import hashlib
import uuid
from collections.abc import Sequence
from pathlib import Path

import httpx
from rich.console import Console
from rich.progress import DownloadColumn, Progress, TransferSpeedColumn

from fedrig_core.data.prepared import cannot_write
from fedrig_core.errors import InputError

_TIMEOUT_S = 30


def md5_of(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()


def download(addresses: Sequence[str], path: Path, md5: str, by_hand: str) -> bytes:
    """The content of `path`, fetched first from one of `addresses` unless it is there and whole."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_file() and md5_of(content := path.read_bytes()) == md5:
            return content
    except OSError as error:
        raise cannot_write(path, error) from error
    failures = []
    for address in addresses:
        try:
            content = _fetch(address, path.name)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            failures.append(f"{address}: {str(error).splitlines()[0] if str(error) else 'no answer'}")
            continue
        if md5_of(content) == md5:
            _keep(content, path)
            return content
        failures.append(f"{address}: the download is damaged (its MD5 is {md5_of(content)}, not {md5})")
    raise InputError(f"Cannot download {path.name}. {'; '.join(failures)}. {by_hand}")


def _keep(content: bytes, path: Path) -> None:
    draft = path.with_name(f".{path.name}-{uuid.uuid4().hex[:8]}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        draft.unlink(missing_ok=True)


def _fetch(address: str, name: str) -> bytes:
    columns = (*Progress.get_default_columns(), DownloadColumn(), TransferSpeedColumn())
    content = bytearray()
    as_stored = {"Accept-Encoding": "identity"}  # the checksum is of the file, not of a recompressed one
    with httpx.stream(
        "GET", address, headers=as_stored, follow_redirects=True, timeout=_TIMEOUT_S
    ) as response:
        response.raise_for_status()
        with Progress(*columns, console=Console(stderr=True)) as progress:
            bar = progress.add_task(name, total=int(response.headers.get("content-length", 0)) or None)
            for piece in response.iter_raw():
                content += piece
                progress.advance(bar, len(piece))
    return bytes(content)
