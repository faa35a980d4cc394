"""Finds out why a server's port refuses this worker. gRPC only says that the port is unavailable."""

import socket
import ssl

from fedrig_core.net.identity import SERVER_NAME, Identity

_TIMEOUT_S = 5.0


def why_refused(address: str, port: int, identity: Identity | None) -> str:
    """Returns the reason that a TLS handshake shows, or "" if nothing listens there or nothing is wrong."""
    context = identity.context() if identity else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["h2"])
    try:
        connection = socket.create_connection((address, port), _TIMEOUT_S)
    except OSError:
        return ""
    try:
        with connection, context.wrap_socket(connection, server_hostname=SERVER_NAME) as secured:
            is_accepted = bool(secured.recv(1))  # under TLS 1.3, a refusal comes after the handshake
    except ssl.SSLCertVerificationError as error:
        if identity is None:
            return "it needs a certificate. Start the worker with --board or --identity"
        return (
            f"its certificate is not from the authority in {identity.folder} ({error.verify_message}). "
            "Set this board up again from the server's machine, or check the address"
        )
    except ssl.SSLError as error:
        if error.reason == "WRONG_VERSION_NUMBER":
            reason = "it does not speak TLS on that port. Use the port that it names for boards"
            return reason if identity else ""
        is_accepted = "ALERT" not in (error.reason or "")
    except OSError:
        return ""  # Docker's published ports answer, and hang up, while nothing is behind them
    if is_accepted or identity is None:
        return ""
    return f"it does not accept the certificate in {identity.folder}. Issue one from the server's authority"
