"""Holds the names and numbers on which the manifests, the server's pod and the user's terminal agree."""

from dataclasses import dataclass

from fedrig.launch.on_cluster import EXPERIMENT_NAME

SUPERVISOR_PORT = 8786  # on the server pod's loopback address, so only a forwarded port reaches it
UNTHROTTLED_CPU = "2"  # a limit can be changed in place, but not removed
PIECE_BYTES = 2**21  # the client's forwarding buffers all that it is given, so files travel in pieces
INPUTS_NAME, RESULTS_NAME = "inputs.tar", "results.tar"
WORK_FOLDER = "/var/lib/fedrig"  # in the pods, as run.yaml mounts it
RUN_NAME, DATA_NAME = "run", "data"  # folders in it
EXPERIMENT_PATH = f"{EXPERIMENT_NAME}/experiment.toml"


@dataclass(frozen=True)
class RunNames:
    """Derives the names of a run's objects from the run's own."""

    run: str

    @property
    def server_pod(self) -> str:
        return f"{self.run}-server"

    @property
    def worker_set(self) -> str:
        return f"{self.run}-worker"

    @property
    def label(self) -> str:
        return f"app.kubernetes.io/instance={self.run}"

    def worker_pods(self, count: int) -> list[str]:
        return [f"{self.worker_set}-{number}" for number in range(count)]
