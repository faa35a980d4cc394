"""Every use of Flower beyond its public API, in one place. They are why flwr is pinned to a minor version."""

from flwr.app import Message
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.message_pb2 import Message as MessageProto
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

__all__ = ["RUN_ID", "Run", "become_server", "from_bytes", "set_message_id", "to_bytes"]

RUN_ID = 1
SERVER_NODE_ID = 2**63  # no device's number


def become_server() -> None:
    """`Message(...)` reads its sender from here, which Flower's own runtime would have filled in."""
    TaskIdentity.run_id, TaskIdentity.task_id, TaskIdentity.node_id = RUN_ID, 1, SERVER_NODE_ID


def set_message_id(message: Message, message_id: str) -> None:
    message.metadata.__dict__["_message_id"] = message_id


def to_bytes(message: Message) -> bytes:
    return message_to_proto(message).SerializeToString()


def from_bytes(content: bytes) -> Message:
    return message_from_proto(MessageProto.FromString(content))
