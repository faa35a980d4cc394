"""Serves the live page at /, its feed, and /metrics. No request can change a run."""

import ipaddress
import os
import socket
import socketserver
import threading
import time
from contextlib import suppress
from functools import cached_property
from http import HTTPStatus
from typing import Self
from urllib.parse import urlsplit

from prometheus_client import CollectorRegistry, MetricsHandler

from fedrig_server.dashboard.digest import Digest
from fedrig_server.dashboard.page import page

SEND_EVERY_S = 0.2
_HEARTBEAT_EVERY_S = 5.0  # a write is how a closed page gets noticed
_LAST_SEND_S = 3.0  # how long a slow page may hold up the command's end


class Dashboard(socketserver.ThreadingTCPServer):
    """Serves a run's page inside `with`. It binds its port when made, and `digest` needs the events."""

    daemon_threads = True
    request_queue_size = 32
    allow_reuse_address = os.name != "nt"  # there it would let two runs share a port

    def __init__(self, host: str, port: int, registry: CollectorRegistry | None = None) -> None:
        self.digest, self.registry = Digest(), registry
        self.closing = threading.Event()
        self.senders: set[threading.Thread] = set()
        own_name = socket.gethostname().lower()
        self._names = {"localhost", host.lower(), own_name, f"{own_name.removesuffix('.local')}.local"}
        found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        self.address_family = found[0][0]
        super().__init__((host, port), _Handler)
        bound, self.port = self.socket.getsockname()[:2]
        self._host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(bound, bound)
        self._accepting = threading.Thread(target=self._accept, name="dashboard", daemon=True)

    @property
    def url(self) -> str:
        host = f"[{self._host}]" if ":" in self._host else self._host
        return f"http://{host}:{self.port}"

    @cached_property
    def page(self) -> bytes:
        return page()

    def answers_to(self, host_header: str) -> bool:
        """Returns whether a Host header names this machine. Any site can point its own name here."""
        with suppress(ValueError):
            name = urlsplit(f"//{host_header}").hostname or ""
            return name in self._names or name.endswith(".localhost") or bool(ipaddress.ip_address(name))
        return False

    def __enter__(self) -> Self:
        self._accepting.start()
        return self

    def __exit__(self, *error: object) -> None:
        """Sends open pages the rest of the run, so that they need no server afterwards, and closes."""
        self.closing.set()
        with suppress(OSError):
            socket.create_connection((self._host, self.port), timeout=1).close()  # wakes `_accept`
        give_up_s = time.monotonic() + _LAST_SEND_S
        for thread in (self._accepting, *self.senders.copy()):
            thread.join(max(0.0, give_up_s - time.monotonic()))
        self.server_close()

    def _accept(self) -> None:
        while not self.closing.is_set():  # `serve_forever` polls, which would delay every run's end
            self.handle_request()


class _Handler(MetricsHandler):
    server: Dashboard
    timeout = 60
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(OSError):  # the browser went away
            super().handle()

    def do_GET(self) -> None:
        path = self.path.partition("?")[0].rstrip("/")
        if path == "/metrics" and self.server.registry is not None:
            self.registry = self.server.registry
            super().do_GET()  # under any name, since Prometheus uses whichever it was given
        elif not self.server.answers_to(self.headers.get("Host", "")):
            text = "Open this page as localhost, by its IP address, or by this machine's own name."
            self._reply(HTTPStatus.FORBIDDEN, "text/plain", text.encode())
        elif path == "":
            self._reply(HTTPStatus.OK, "text/html", self.server.page)
        elif path == "/feed":
            self._reply(HTTPStatus.OK, "text/event-stream")
            self.server.senders.add(threading.current_thread())
            try:
                self._send_feed()
            finally:
                self.server.senders.discard(threading.current_thread())
        else:
            self._reply(
                HTTPStatus.NOT_FOUND, "text/plain", b"The page is at /. A simulation has no /metrics."
            )

    def _reply(self, status: HTTPStatus, content_type: str, body: bytes | None = None) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{content_type}; charset=utf-8")
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        if body is not None:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body or b"retry: 1000\n\n")

    def _send_feed(self) -> None:
        """Sends the whole run and then its news, as server-sent events, which even a hidden tab reads."""
        digest, cursor, kind, sent_s = self.server.digest, 0, b"whole", time.monotonic()
        while True:
            is_last = self.server.closing.is_set()
            cursor, messages = digest.feed.since(cursor)
            if messages or time.monotonic() - sent_s > _HEARTBEAT_EVERY_S:
                batch = kind, digest.wall_s(), b",".join(messages)
                self.wfile.write(b"event: %b\ndata: [%.4f,[%b]]\n\n" % batch if messages else b":\n\n")
                kind, sent_s = b"news" if cursor else kind, time.monotonic()
            if is_last:
                return
            self.server.closing.wait(SEND_EVERY_S)
