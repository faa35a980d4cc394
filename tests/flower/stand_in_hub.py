"""As much of Hugging Face's hub as loading one data set takes, on loopback. An app imports a copy of it."""

import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

COMMIT = "0" * 40


def point_at(port):
    """Call it before anything imports `datasets`. It switches off that library's calls to other hosts."""
    os.environ.update(HF_ENDPOINT=f"http://127.0.0.1:{port}", HF_UPDATE_DOWNLOAD_COUNTS="0")
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_XET="1")
    import datasets

    datasets.config.USE_PARQUET_EXPORT = False


def serve(port, files):
    listing = [{"type": "file", "path": name, "size": len(data), "oid": name} for name, data in files.items()]

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            path = urlsplit(self.path).path
            if "/resolve/" in path:
                body = files.get(path.rpartition("/")[2])
            elif "/tree/" in path or "/paths-info/" in path:
                body = json.dumps(listing).encode() if path.endswith(COMMIT) else None
            else:
                body = json.dumps({"id": "rig/bars", "sha": COMMIT}).encode()
            self.send_response(404 if body is None else 200)
            self.send_header("X-Repo-Commit", COMMIT)
            self.send_header("ETag", hashlib.sha256(body or b"").hexdigest())
            self.send_header("Content-Length", str(len(body or b"")))
            if body is None:
                self.send_header("X-Error-Code", "EntryNotFound")
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body or b"")

        do_HEAD = do_POST = do_GET

        def log_message(self, *arguments):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
