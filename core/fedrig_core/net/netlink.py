"""Changes a TBF's rate with one message to the kernel, since starting `tc` takes as long as a short step."""

import os
import socket
import struct

from fedrig_core.net.iproute import TcError
from fedrig_core.net.tc_commands import Bucket

_RTM_NEWQDISC, _REQUEST_AND_ACK = 36, 0x1 | 0x4
_TCA_KIND, _TCA_OPTIONS, _TCA_TBF_PARMS, _TCA_TBF_BURST = 1, 2, 1, 6
_LINKLAYER_ETHERNET = 1
_HEADER = struct.Struct("IHHII")
_MIN_BYTES_PER_S, _MAX_BYTES_PER_S = 1, 2**32 - 1


def change_tbf(device: str, handle: int, parent: int, bucket: Bucket) -> None:
    """Gives a TBF new settings. It keeps its packets, and its bucket is filled."""
    rate = min(max(_MIN_BYTES_PER_S, round(bucket.bytes_per_s)), _MAX_BYTES_PER_S)
    parameters = struct.pack("xB6xI12xI8x", _LINKLAYER_ETHERNET, rate, bucket.queue_bytes)  # tc_tbf_qopt
    options = _attribute(_TCA_TBF_PARMS, parameters)
    options += _attribute(_TCA_TBF_BURST, struct.pack("I", bucket.burst_bytes))
    try:
        body = struct.pack("4xiII4x", socket.if_nametoindex(device), handle, parent)  # tcmsg
        body += _attribute(_TCA_KIND, b"tbf\0") + _attribute(_TCA_OPTIONS, options)
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as kernel:
            kernel.send(_HEADER.pack(_HEADER.size + len(body), _RTM_NEWQDISC, _REQUEST_AND_ACK, 0, 0) + body)
            (status,) = struct.unpack_from("i", kernel.recv(4096), _HEADER.size)
        if status:
            raise OSError(-status, os.strerror(-status))
    except OSError as error:
        raise TcError(f"The kernel refused to change the link's rate: {error.strerror}.") from error


def _attribute(kind: int, value: bytes) -> bytes:
    """Every value here has a multiple of four bytes, so none needs padding."""
    return struct.pack("HH", 4 + len(value), kind) + value
