"""Builds the dashboard as one HTML file, which either contains its runs or asks a server for them."""

import base64
import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

_STATIC = Path(__file__).parent / "static"
_START = 'import "fedrig/main.js";'


def page(runs: Mapping[str, Iterable[bytes]] | None = None) -> bytes:
    """Returns the page. With `runs`, which has each run's messages by name, it needs no server."""
    # A page that is opened from disk may not load modules from there, so they travel inside it.
    modules = {
        f"fedrig/{path.name}": "data:text/javascript;charset=utf-8;base64," + _base64(path.read_bytes())
        for path in sorted(_STATIC.glob("*.js"))
    }
    import_map = json.dumps({"imports": modules})
    hashes = " ".join(
        f"'sha256-{_base64(hashlib.sha256(s.encode()).digest())}'" for s in (import_map, _START)
    )
    policy = (
        f"default-src 'none'; script-src data: {hashes}; style-src 'unsafe-inline'; img-src data:; "
        f"connect-src '{'self' if runs is None else 'none'}'; base-uri 'none'; form-action 'none'"
    )
    styles = "".join(path.read_text(encoding="utf-8") for path in sorted(_STATIC.glob("*.css")))
    shell = (_STATIC / "page.html").read_text(encoding="utf-8")
    html = shell.format(policy=policy, styles=styles, import_map=import_map, start=_START)
    before, after = html.split("@runs")
    return before.encode() + _embedded(runs) + after.encode()


def _embedded(runs: Mapping[str, Iterable[bytes]] | None) -> bytes:
    if runs is None:
        return b"null"
    each = [b"[%b,[%b]]" % (json.dumps(name).encode(), b",".join(runs[name])) for name in runs]
    return (b"[%b]" % b",".join(each)).replace(b"<", b"\\u003c")  # so that no name can end the script


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
