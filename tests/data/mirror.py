"""A download server on loopback, with the faults that real ones have."""

import gzip
import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.rpartition("/")[2]
        if server.refusals:
            self.send_response(429)
            for header in server.refusals.pop(0).items():
                self.send_header(*header)
            self.end_headers()
        elif name not in server.files:
            server.asked.append(name)
            self.send_error(404)
        elif server.stated is not None and not self.path.startswith("/store/"):  # as Hugging Face does
            self.send_response(302)
            self.send_header("X-Linked-ETag", f'"{hashlib.sha256(server.stated[name]).hexdigest()}"')
            self.send_header("Location", f"/store/{name}")
            self.end_headers()
        else:
            self._send(name, server.files[name])

    def _send(self, name, content):
        server, wanted = self.server, self.headers["Range"]
        start = int(wanted[len("bytes=") : -1]) if wanted else 0
        server.asked.append(name)
        server.starts.append(start)
        if not wanted or server.ranges == "ignored":
            self.send_response(200)
        elif start >= len(content):
            self.send_error(416)
            return
        else:
            start -= server.ranges == "misplaced"
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
            content = content[start:]
        if "gzip" in self.headers["Accept-Encoding"]:
            content = gzip.compress(content)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        cuts = server.cuts.get(name)
        self.wfile.write(content[: cuts.pop(0)] if cuts else content)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(files):
    """Every task's mirror variable names it. `cuts[name]` lists the bytes after which replies break off."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server, pytest.MonkeyPatch.context() as patch:
        server.files, server.cuts, server.asked, server.starts = dict(files), {}, [], []
        server.ranges, server.stated = "honoured", None
        server.refusals = []  # the headers of each 429 that comes first
        server.address = f"http://127.0.0.1:{server.server_port}/"
        for task in ("MNIST", "FEMNIST", "CELEBA", "SHAKESPEARE", "CIFAR10", "HAR", "HAR_TUG"):
            patch.setenv(f"FEDRIG_{task}_URL", server.address)
        patch.setenv("no_proxy", "*")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
