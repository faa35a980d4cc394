"""Looks after a run's workers from the server's pod: it sets their quotas, and replaces stranded ones."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import grpc
from kubernetes.utils import parse_quantity

from fedrig.launch.kubernetes.cluster import Cluster, ClusterError, Object
from fedrig.launch.kubernetes.names import UNTHROTTLED_CPU, RunNames
from fedrig_core.net.rig_pb2 import MemoryRequest, QuotaReply, QuotaRequest
from fedrig_core.net.rig_pb2_grpc import QuotasServicer

# A kubelet resizes a pod within some 20 ms, but no sooner than two seconds after the last time.
RESIZE_DELAY_S = 2.0
_SETTLE_S, _LOOK_EVERY_S = 10.0, 0.25
_STRANDED_AFTER_S = 10.0  # twice a worker's grace period


class WorkerPods(QuotasServicer):
    """Serves requests to limit a worker's CPU, by resizing its pod in place."""

    def __init__(self, cluster: Cluster, names: RunNames, count: int) -> None:
        self._cluster, self._names, self._pods = cluster, names, names.worker_pods(count)
        self._terminating_since_s: dict[str, float] = {}  # by the pod's uid
        self._unsent_limits: dict[str, str] = {}

    def Set(self, request: QuotaRequest, context: grpc.ServicerContext) -> QuotaReply:
        limit = f"{10 * max(1, request.percent)}m" if request.HasField("percent") else UNTHROTTLED_CPU
        with self._answering(request.hostname, context):
            self._unsent_limits[request.hostname] = limit
            self._send_limit(request.hostname)
        return QuotaReply(delay_s=RESIZE_DELAY_S)

    def Settle(self, request: QuotaRequest, context: grpc.ServicerContext) -> QuotaReply:
        give_up_s = time.monotonic() + _SETTLE_S
        while True:
            with self._answering(request.hostname, context):
                self._send_limit(request.hostname)
                if _is_resized(self._cluster.get("pods", request.hostname)):
                    return QuotaReply()
            if time.monotonic() > give_up_s:
                context.abort(grpc.StatusCode.ABORTED, "the node has not resized the pod")
            time.sleep(_LOOK_EVERY_S)

    def SetMemory(self, request: MemoryRequest, context: grpc.ServicerContext) -> QuotaReply:
        if request.HasField("limit_bytes"):
            reason = "on Kubernetes, a task that ran out of memory would take its worker with it"
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, reason)
        return QuotaReply()

    def replace_stranded(self) -> None:
        """Deletes for good the pods that a dead node cannot end. Until then, they get no successors."""
        workers = self._cluster.get("statefulsets", self._names.worker_set)
        if workers is None or workers["status"].get("readyReplicas") == len(self._pods):
            return
        for pod in filter(None, (self._cluster.get("pods", name) for name in self._pods)):
            facts, now_s = pod["metadata"], time.monotonic()
            if "deletionTimestamp" not in facts:
                continue
            if now_s - self._terminating_since_s.setdefault(facts["uid"], now_s) > _STRANDED_AFTER_S:
                self._cluster.delete("pods", facts["name"], {"preconditions": {"uid": facts["uid"]}})

    def release(self) -> None:
        """Gives the workers' cores back, since it may be days before someone fetches the results."""
        self._cluster.delete("statefulsets", self._names.worker_set)

    def _send_limit(self, pod: str) -> None:
        if pod in self._unsent_limits:
            self._cluster.set_cpu_limit(pod, "worker", self._unsent_limits[pod])
            del self._unsent_limits[pod]

    @contextmanager
    def _answering(self, pod: str, context: grpc.ServicerContext) -> Iterator[None]:
        """Refuses other pods, and turns a lasting failure of the API into the request's error.

        A temporary failure is ignored: a task without its quota is paced, and `Settle` sends a lift again.
        """
        if pod not in self._pods:
            context.abort(grpc.StatusCode.PERMISSION_DENIED, "that is no worker of this run")
        try:
            yield
        except ClusterError as error:
            if not error.may_pass:
                reason = f"the cluster does not resize the pod {pod} ({str(error).rstrip('.')})"
                context.abort(grpc.StatusCode.FAILED_PRECONDITION, reason)


def _is_resized(pod: Object | None) -> bool:
    if pod is None or not (states := pod["status"].get("containerStatuses")):
        return False
    wanted, held = (
        each.get("resources", {}).get("limits", {}) for each in (*pod["spec"]["containers"], *states)
    )
    # After two quick changes, the status may still show the limit from before the first.
    generation = pod["metadata"].get("generation", 0)
    is_current = pod["status"].get("observedGeneration", generation) >= generation
    is_resizing = any(each["type"].startswith("PodResize") for each in pod["status"].get("conditions", ()))
    return (
        is_current and not is_resizing and parse_quantity(held.get("cpu", 0)) == parse_quantity(wanted["cpu"])
    )
