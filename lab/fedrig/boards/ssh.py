"""Runs commands on a board through the user's own `ssh`, with their config, keys and known hosts."""

import re
import shlex
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO

from fedrig.boards.inventory import Board
from fedrig.terminal import say_about
from fedrig_core import resources
from fedrig_core.errors import FedrigError, InputError

MOST_AT_ONCE = 16
_SSH_FAILED = 255
# Several boards at once cannot share a prompt, so ssh fails where it would ask.
_OPTIONS = (
    *("BatchMode=yes", "ConnectTimeout=15", "ServerAliveInterval=15", "ServerAliveCountMax=8"),
    *("ClearAllForwardings=yes", "ForwardAgent=no", "Compression=no", "RemoteCommand=none"),
)
_FIXES = {
    "HOST IDENTIFICATION HAS CHANGED": (
        "its host key has changed. If you wrote its card anew, forget the old key with 'ssh-keygen -R', "
        "and run '{ssh}' once to accept the new one."
    ),
    "Host key verification failed": "its host key is not known. Run '{ssh}' once, and check and accept it.",
    "Permission denied|Too many authentication": (
        "it accepts none of your keys. '{ssh}' has to work without a question: add your public key to "
        "~/.ssh/authorized_keys on the board, and a key that has a passphrase to ssh-agent."
    ),
    "Could not resolve": "the name {host} is unknown. Correct its host in the inventory.",
    "": "SSH failed ({reason}). Check that the board is on, and that '{ssh}' works.",
}


class BoardError(FedrigError):
    """Reports one board's failure and how to fix it. Work on the other boards goes on."""


def script(name: str) -> bytes:
    """Returns a file of deploy/pi with Unix line endings, whatever Git made of them."""
    return (resources.ROOT / "deploy" / "pi" / name).read_text(encoding="utf-8").encode()


@dataclass(frozen=True)
class Shell:
    """Runs commands on one board, as the login user or through sudo."""

    board: Board
    root: str = "login"  # or "sudo", or "password"
    password: str | None = None

    def run(self, words: Sequence[str], given: bytes | IO[bytes] = b"", timeout_s: float = 120) -> str:
        with tempfile.TemporaryFile() as output, self._started(words, output, timeout_s) as process:
            assert process.stdin is not None
            with suppress(OSError), process.stdin:  # if it has ended, its status and message tell why
                if isinstance(given, bytes):
                    process.stdin.write(given)
                else:
                    shutil.copyfileobj(given, process.stdin)
            process.wait()
            output.seek(0)
            return output.read().decode(errors="replace")

    @contextmanager
    def conversation(self, words: Sequence[str], timeout_s: float) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """Starts a command, and yields the pipes to its input and from its output."""
        with self._started(words, subprocess.PIPE, timeout_s) as process:
            assert process.stdin is not None and process.stdout is not None
            with suppress(OSError, EOFError), process.stdin:
                yield process.stdin, process.stdout

    @contextmanager
    def _started(
        self, words: Sequence[str], output: IO[bytes] | int, timeout_s: float
    ) -> Iterator[subprocess.Popen[bytes]]:
        prefix = {"login": (), "sudo": ("sudo", "-n"), "password": ("sudo", "-k", "-S", "-p", "")}[self.root]
        options = [word for option in _OPTIONS for word in ("-o", option)]
        command = [find_ssh(), "-T", *options, *self._target("--"), shlex.join([*prefix, *words])]
        with tempfile.TemporaryFile() as errors:
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=errors) as process:
                limit = threading.Timer(timeout_s, process.kill)
                limit.daemon = True
                limit.start()
                try:
                    if self.root == "password":
                        assert process.stdin is not None
                        process.stdin.write(f"{self.password}\n".encode())
                    yield process
                    process.wait()
                finally:
                    is_late = limit.finished.is_set()
                    limit.cancel()
                    process.kill()
            if is_late:
                raise BoardError(f"it did not finish within {timeout_s:,.0f} s. Check the board, and repeat.")
            if process.returncode:
                errors.seek(0)
                raise BoardError(self._explain(process.returncode, errors.read().decode(errors="replace")))

    def _target(self, *before_host: str) -> list[str]:
        board = self.board
        user, port = ("-l", board.user) if board.user else (), ("-p", str(board.port)) if board.port else ()
        return [*user, *port, *before_host, board.host]

    def _explain(self, status: int, errors: str) -> str:
        lines = [line.strip() for line in errors.splitlines() if line.strip()] or [f"status {status}"]
        if status == _SSH_FAILED:
            fix = next(fix for pattern, fix in _FIXES.items() if re.search(pattern, errors))
            ssh = " ".join(["ssh", *self._target()])
            return fix.format(ssh=ssh, host=self.board.host, reason=lines[-1][:300])
        if lines[-1].startswith("Error: "):
            return lines[-1].removeprefix("Error: ")[:2000]
        return f"a command on it ended with status {status}: {' '.join(lines[-3:])[-1000:]}"


def find_ssh() -> str:
    if (path := shutil.which("ssh")) is None:
        raise InputError(
            "There is no 'ssh' here. Install OpenSSH's client; Windows has it as an optional feature."
        )
    return path


def gather(boards: Sequence[Board], work: Callable[[Board], None]) -> None:
    """Runs `work` on all boards at once, shows each failure as it comes, and raises once at the end."""
    find_ssh()

    def fails(board: Board) -> bool:
        try:
            work(board)
        except (FedrigError, OSError) as error:
            say_about(board.name, str(error), "red")
            return True
        return False

    with ThreadPoolExecutor(MOST_AT_ONCE) as pool:
        failed = [board.name for board, has in zip(boards, pool.map(fails, boards), strict=True) if has]
    if failed:
        raise FedrigError(f"Of {len(boards)} in all, these boards need attention: {', '.join(failed)}.")
