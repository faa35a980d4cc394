"""Writes a folder that a board runs with Docker Compose, in place of a systemd service."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from fedrig.boards.inventory import Board
from fedrig.boards.parts import write_files, write_software
from fedrig.boards.ssh import script
from fedrig_core.errors import InputError
from fedrig_server.security.authority import Authority, write_identity


def check_free(boards: Sequence[Board], out: Path) -> None:
    for board in boards:
        if (out / board.name).exists():
            raise InputError(f"{out / board.name} exists. Delete it, or choose another --out.")
        if board.server.partition(":")[0].lower().rstrip(".").endswith(".local"):
            raise InputError(
                f"A container cannot look up {board.server}. Give this machine's IPv4 address as the "
                "inventory's server."
            )
        if {"'", "\\"} & set(board.own_data or ""):
            raise InputError(f"boards.{board.name}.data: Compose cannot take a path with ' or \\. Rename it.")


def write_project(board: Board, kit: Path, folder: Path) -> None:
    """Writes the board's folder with a new certificate, which revokes its earlier one."""
    settings = {"FEDRIG_SERVER": board.server, "FEDRIG_OWN_DATA": board.own_data}
    files = {name: script(name) for name in ("Dockerfile", "compose.yaml")}
    files[".env"] = "".join(f"{name}='{value}'\n" for name, value in settings.items() if value).encode()
    files[".dockerignore"], files[".gitignore"] = b"home\n", b"*\n"  # the key goes into neither
    try:
        write_files(folder, files)
        write_software(folder)
        (home := folder / "home").mkdir(0o700)
        shutil.copytree(kit, home / "kit")
        (home / "identity").mkdir()
        write_identity(home / "identity", Authority.open().issue(board.name))
    except OSError as error:
        raise InputError(f"Cannot write {folder}: {error.strerror}. Choose another --out.") from error
