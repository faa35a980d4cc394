"""Describes where a networked run's server listens. It loads no Flower, which a launcher does without."""

from dataclasses import dataclass

from fedrig_core.net.identity import SECURE_PORT


@dataclass(frozen=True)
class Deployment:
    """Says on which addresses the server listens, and which means of limiting workers it may use."""

    listen: str = "127.0.0.1"  # for plain gRPC: loopback, or Compose's private network
    control_port: int = 0
    quota_helper: str | None = None
    shape_links: bool = False
    dashboard: str = "127.0.0.1"
    secure: tuple[str, int] | None = None  # for mutual TLS, which opens if the run has boards
    has_remote_workers: bool = False  # or for these


def where_boards_attach(host: str, port: int) -> str:
    server = ("THIS-MACHINE" if host in ("0.0.0.0", "[::]") else host) + f":{port}" * (port != SECURE_PORT)
    return f"Boards attach with --server {server}, by mutual TLS on ports {port} and {port + 1}."
