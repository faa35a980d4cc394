"""Runs fedrig's worker with a ClientApp that sends back what it gets."""

import asyncio
import sys
from types import SimpleNamespace

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from benchmarks.lanes.trials import CONTROL_PORT
from fedrig_core.net.garbage import short_collections

# These are all that would load PyTorch, which takes seconds in each container. None has a part in a transfer.
_LEFT_OUT = {
    "fedrig_client.app": SimpleNamespace(forget_run=lambda: None),
    "fedrig_client.board.home": SimpleNamespace(Board=object),
    "fedrig_core.record.environment": SimpleNamespace(describe_environment=dict),
}

app = ClientApp()


@app.train()
def echo(message: Message, context: Context) -> Message:
    return Message(message.content, reply_to=message)


def main(server: str = "server") -> None:
    sys.modules.update(_LEFT_OUT)
    from fedrig_client.worker import Worker

    with short_collections():
        asyncio.run(Worker(app, server, CONTROL_PORT, shape_links=True).run())


if __name__ == "__main__":
    main()
