"""FedAvg on Flower's simulation engine, with a Ray actor for each core.

Devices take turns on as many nodes as a round selects. That favours Flower: its engine polls every node.
"""

import os
import sys
import time
from collections.abc import Iterable
from functools import cache
from importlib import import_module
from pathlib import Path

from flwr.app import ArrayRecord, ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation

from benchmarks.peers.work import Work, require_loopback_only


@cache
def work_of(run: str) -> Work:
    return Work(Path(run))


def train(message: Message, context: Context) -> Message:
    config = message.content.config_records["config"]
    work = work_of(str(config["run"]))
    model = work.model()
    model.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    inputs, labels = work.samples(int(str(config["round"])), int(str(config["device"])))
    work.train(model, inputs, labels)
    reply = {
        "arrays": ArrayRecord(model.state_dict()),
        "metrics": MetricRecord({"num-examples": len(labels)}),
    }
    return Message(RecordDict(reply), reply_to=message)


def main(run: str, cores: int) -> None:
    require_loopback_only()
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    work, server, client = work_of(run), ServerApp(), ClientApp()
    client.train()(train)

    @server.main()
    def serve(grid: Grid, context: Context) -> None:
        while len(nodes := sorted(grid.get_node_ids())) < work.experiment.select:
            time.sleep(0.1)

        class SameCohorts(FedAvg):
            def configure_train(
                self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
            ) -> Iterable[Message]:
                def task(node: int, device: int) -> Message:
                    config = ConfigRecord({"run": run, "round": server_round, "device": device})
                    return Message(RecordDict({"arrays": arrays, "config": config}), node, "train")

                return list(map(task, nodes, work.cohorts[server_round - 1]))

        result = SameCohorts(fraction_evaluate=0).start(
            grid,
            ArrayRecord(work.model().state_dict()),
            len(work.cohorts),
            evaluate_fn=lambda round_number, _: work.end_round() if round_number else None,
        )
        work.save(result.arrays.to_torch_state_dict())

    resources = {
        "client_resources": {"num_cpus": 1, "num_gpus": 0},
        "init_args": {"num_cpus": cores, "include_dashboard": False},
    }
    run_simulation(server, client, work.experiment.select, backend_config=resources)  # type: ignore[arg-type]


if __name__ == "__main__":
    # Under its own name, so that the actors import `train` and keep their data between tasks.
    import_module("benchmarks.peers.flower").main(sys.argv[1], int(sys.argv[2]))
