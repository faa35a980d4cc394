"""Runs fedrig's worker with a ClientApp that uploads as many bytes as it is told to."""

import asyncio
import sys
from types import SimpleNamespace

import numpy as np
from flwr.app import ArrayRecord, Context, Message, RecordDict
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
def reply(message: Message, context: Context) -> Message:
    values = np.zeros(message.content["order"]["upload_bytes"], np.uint8)
    return Message(RecordDict({"arrays": ArrayRecord([values])}), reply_to=message)


def main(server: str = "server") -> None:
    sys.modules.update(_LEFT_OUT)
    from fedrig_client.worker import Worker

    with short_collections():
        asyncio.run(Worker(app, server, CONTROL_PORT, shape_links=True).run())


if __name__ == "__main__":
    main()
