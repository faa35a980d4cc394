"""A plain Flower app whose nodes send back what they get, and whose server times the rounds."""

import importlib
import json
import statistics
import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MessageType, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp

NODES = 4
SIZES = {"empty": 0, "26 MB": 6_603_710}  # float32 values

client = ClientApp()
server = ServerApp()


@client.train()
def echo(message: Message, context: Context) -> Message:
    if context.run_config["torch"]:
        importlib.import_module("torch")  # as any client that trains would
    return Message(
        RecordDict({"arrays": ArrayRecord(message.content["arrays"].to_numpy_ndarrays())}), reply_to=message
    )


@server.main()
def time_rounds(grid: Grid, context: Context) -> None:
    while len(nodes := list(grid.get_node_ids())) < NODES:
        time.sleep(0.2)

    def round_s(size: int) -> float:
        # Each round's values differ, since Flower stores objects by their hash.
        values = np.random.default_rng().random(size, np.float32)
        began_s = time.perf_counter()
        content = RecordDict({"arrays": ArrayRecord([values])})
        replies = list(grid.send_and_receive([Message(content, node, MessageType.TRAIN) for node in nodes]))
        returned = [reply.content["arrays"].to_numpy_ndarrays()[0] for reply in replies]
        elapsed_s = time.perf_counter() - began_s
        assert len(returned) == NODES and all(np.array_equal(each, values) for each in returned)
        return elapsed_s

    round_s(0)  # warms up
    rounds = range(int(context.run_config["rounds"]))
    medians_s = {name: statistics.median(round_s(size) for _ in rounds) for name, size in SIZES.items()}
    Path(str(context.run_config["out"])).write_text(json.dumps(medians_s), encoding="utf-8")
