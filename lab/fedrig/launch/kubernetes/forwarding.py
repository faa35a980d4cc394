"""Forwards a port on this machine's loopback address to a pod."""

import os
import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial

from fedrig.launch.kubernetes.cluster import Cluster

_BUFFER_BYTES = 65_536


class Forwarder(socketserver.ThreadingTCPServer):
    """Takes its port when it is made, and passes connections on inside `to_pod`."""

    daemon_threads = True
    allow_reuse_address = os.name != "nt"  # there it would let two runs share a port

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"

    @contextmanager
    def to_pod(self, cluster: Cluster, pod: str, port: int) -> Iterator[None]:
        self.connect = partial(cluster.connect, pod, port)
        threading.Thread(target=self.serve_forever, name="forwarder", daemon=True).start()
        try:
            yield
        finally:
            self.shutdown()


class _Handler(socketserver.BaseRequestHandler):
    server: Forwarder

    def handle(self) -> None:
        # The page connects again by itself.
        with suppress(OSError), closing(self.server.connect()) as pod:
            threading.Thread(target=_copy, args=(self.request, pod), daemon=True).start()
            _copy(pod, self.request)


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(_BUFFER_BYTES):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
