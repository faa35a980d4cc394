"""Opens the ports that workers attach to: plain for this machine or Compose, and otherwise mutual TLS."""

from contextlib import suppress
from typing import Any

import grpc

from fedrig_core.errors import InputError
from fedrig_core.net import rig_pb2_grpc
from fedrig_core.net.identity import may_be_plain
from fedrig_core.net.transfer import KEEPALIVE_OPTIONS, MAX_CHUNK_BYTES, PATIENT_OPTIONS

DEFAULT_ENVELOPE_BYTES = 4 * 2**20  # where the model is not known beforehand
_COMMON_OPTIONS = (
    ("grpc.so_reuseport", 0),  # or a second server would silently share the first one's port
    ("grpc.max_concurrent_streams", 1),  # each stream has a connection of its own
)


class Ports:
    """Starts gRPC servers in pairs, one for control streams and one for transfers.

    They are separate because keepalive suits a control stream, but would kill a paused transfer.
    """

    def __init__(self, services: Any) -> None:
        self.max_envelope_bytes = DEFAULT_ENVELOPE_BYTES
        self.control_ports: list[int] = []
        self.servers: list[grpc.aio.Server] = []
        self.files: rig_pb2_grpc.FilesServicer | None = None
        self._services = services

    async def open_plain(self, host: str, control_port: int) -> tuple[int, int]:
        """Returns the control port and the transfer port."""
        with suppress(OSError, RuntimeError):
            if not may_be_plain(host):
                raise InputError(f"{host} is beyond loopback, where gRPC is never served without TLS.")
            control, transfer = self._make_pair()
            ports = (
                control.add_insecure_port(f"{host}:{control_port}"),
                transfer.add_insecure_port(f"{host}:0"),
            )
            await self._start(control, transfer, ports[0])
            return ports
        raise InputError(
            f"Cannot listen for workers on {host}:{control_port}. Stop what uses that port, "
            "or choose another --control-port."
        )

    async def open_secure(self, host: str, control_port: int, credentials: grpc.ServerCredentials) -> None:
        """Transfers use the next port, so that a firewall or a forward can name both."""
        control, transfer = self._make_pair()
        try:
            control.add_secure_port(f"{host}:{control_port}", credentials)
            transfer.add_secure_port(f"{host}:{control_port + 1}", credentials)
        except RuntimeError as error:
            await self._start(control, transfer, control_port)  # only one that has started lets its port go
            raise InputError(
                f"Cannot listen on {host}, ports {control_port} and {control_port + 1}. Give --listen an "
                "address of this machine, such as 0.0.0.0, and add :PORT if those two are busy."
            ) from error
        await self._start(control, transfer, control_port)

    def _make_pair(self) -> tuple[grpc.aio.Server, grpc.aio.Server]:
        largest = "grpc.max_receive_message_length"
        control = grpc.aio.server(
            options=(*KEEPALIVE_OPTIONS, *_COMMON_OPTIONS, (largest, self.max_envelope_bytes))
        )
        transfer = grpc.aio.server(
            options=(*PATIENT_OPTIONS, *_COMMON_OPTIONS, (largest, MAX_CHUNK_BYTES + 1024))
        )
        rig_pb2_grpc.add_ControlServicer_to_server(self._services, control)
        if self.files is not None:
            rig_pb2_grpc.add_FilesServicer_to_server(self.files, control)
        rig_pb2_grpc.add_TransferServicer_to_server(self._services, transfer)
        return control, transfer

    async def _start(self, control: grpc.aio.Server, transfer: grpc.aio.Server, control_port: int) -> None:
        self.control_ports.append(control_port)
        for server in (transfer, control):
            self.servers.append(server)
            await server.start()
