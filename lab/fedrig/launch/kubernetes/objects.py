"""Creates a run's objects on the cluster, waits for its pods, and removes them all again."""

import os
import time
from collections.abc import Iterator, Sequence
from http import HTTPStatus

from fedrig.launch.kubernetes.cluster import Cluster, ClusterError, Object, as_clause, plural_of
from fedrig.launch.kubernetes.manifests import FOLDER, RESIZE, templates
from fedrig.launch.kubernetes.names import RunNames
from fedrig.launch.on_cluster import RefusedError
from fedrig.terminal import say
from fedrig_core.plurals import counted
from fedrig_server.start_progress import StartProgress

PATIENCE_VARIABLE = "FEDRIG_KUBERNETES_PATIENCE_S"
_USUAL_PATIENCE_S = 20  # with a pod that cannot start, since a registry or a scheduler may fail once
_LONGEST_START_S = 900  # without any further pod starting; a first pull takes minutes
_LOOK_EVERY_S = 0.5
_IMAGE_REASONS = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_FAILED_REASONS = (
    "CrashLoopBackOff",
    "CreateContainerError",
    "CreateContainerConfigError",
    "RunContainerError",
)
BUILD_ADVICE = (
    "Set FEDRIG_IMAGE to a name in a registry that the nodes reach, run 'fedrig kubernetes build', and push "
    "that image."
)
_SMALLER = "Lower fleet.workers or fleet.cores"


def check_rights(cluster: Cluster, sets_quotas: bool) -> None:
    """Refuses a user who lacks any right of `user-role.yaml`, and so might not be able to clean up."""
    missing = [
        f"{verb} {resource}"
        for rule in templates("user-role.yaml")[0]["rules"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
        if (sets_quotas or resource != RESIZE) and not cluster.allows(verb, rule["apiGroups"][0], resource)
    ]
    if missing:
        listed = ", ".join(missing[:4]) + (f", and {len(missing) - 4} more" if missing[4:] else "")
        without = (
            ", or do without CPU quotas: --set fleet.cpu=pacing" if missing == [f"patch {RESIZE}"] else ""
        )
        raise RefusedError(
            f"In {cluster}, you may not {listed}. Ask its administrator for the role in "
            f"{FOLDER / 'user-role.yaml'}{without}."
        )


def create(cluster: Cluster, manifests: Sequence[Object]) -> None:
    for manifest in manifests:
        try:
            cluster.create(manifest)
        except ClusterError as error:
            if error.status < HTTPStatus.BAD_REQUEST:
                raise
            raise RefusedError(_refusal(cluster, str(error))) from error


def remove(cluster: Cluster, names: RunNames) -> None:
    for each in reversed(templates()):
        cluster.delete(plural_of(each), each["metadata"]["name"].replace("${name}", names.run))
    while pods := cluster.find("pods", labelSelector=names.label):  # a controller may just have made one
        for pod in pods:
            cluster.delete("pods", pod["metadata"]["name"])
        if all(pod["metadata"].get("finalizers") for pod in pods):  # someone else has to let those go
            return


def patience_s() -> float:
    text = os.environ.get(PATIENCE_VARIABLE) or str(_USUAL_PATIENCE_S)
    if not text.isdecimal():
        raise RefusedError(f"{PATIENCE_VARIABLE} is '{text}'. Give a whole number of seconds.")
    return int(text)


def wait_for_pods(cluster: Cluster, names: RunNames, workers: int) -> None:
    """Returns when the server's pod and every worker's are running, or says what keeps them from it."""
    progress = StartProgress(lambda count: say(f"Pods running so far: {count:,} of {workers + 1:,}."))
    sound_s = time.monotonic()
    while True:
        pods, now_s = cluster.find("pods", labelSelector=names.label), time.monotonic()
        running = [pod for pod in pods if is_running(pod)]
        if len(running) > workers:
            nodes = len({pod["spec"]["nodeName"] for pod in running})
            say(f"The server and {workers:,} workers run on {counted(nodes, 'node')}.")
            return
        progress.note(len(running))
        if (problem := next(_problems(cluster, names, pods, workers), None)) is None:
            sound_s = now_s
        elif now_s - sound_s >= patience_s():
            raise RefusedError(problem)
        if progress.stalled_s > _LONGEST_START_S:
            warnings = (_last_warning(cluster, pod["metadata"]["name"]) for pod in pods if pod not in running)
            why = next(filter(None, warnings), "the cluster gives no reason")
            raise RefusedError(f"Only {len(running):,} of {workers + 1:,} pods have started: {why}.")
        time.sleep(_LOOK_EVERY_S)


def is_running(pod: Object) -> bool:
    return any("running" in each["state"] for each in pod["status"].get("containerStatuses", ()))


def _problems(cluster: Cluster, names: RunNames, pods: list[Object], workers: int) -> Iterator[str]:
    for pod in pods:
        yield from _problems_of(pod)
    if names.server_pod not in (pod["metadata"]["name"] for pod in pods):
        yield f"There is no pod {names.server_pod} in {cluster}."
    if len(pods) <= workers and (said := _last_warning(cluster, names.worker_set)):
        yield _refusal(cluster, said)


def _problems_of(pod: Object) -> Iterator[str]:
    name, status = pod["metadata"]["name"], pod["status"]
    if status["phase"] == "Failed":
        yield f"A node has refused the pod {name}: {as_clause(status.get('message', 'it gives no reason'))}."
    for condition in status.get("conditions", ()):
        if condition.get("reason") == "Unschedulable":
            said = as_clause(condition["message"].partition(". ")[0])
            what = "too few free cores" if "Insufficient cpu" in said else "no room"
            yield (
                f"The cluster has {what} for the pod {name} ({said}). {_SMALLER}. If it adds nodes by "
                f"itself, give it more seconds in {PATIENCE_VARIABLE}."
            )
    for each in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        state = each["state"].get("waiting") or each["state"].get("terminated") or {}
        if state.get("reason") in _IMAGE_REASONS:
            said = as_clause(state.get("message") or state["reason"])
            yield f"The nodes cannot pull the image '{each['image']}' ({said}). {BUILD_ADVICE}"
        elif state.get("reason") in _FAILED_REASONS or state.get("exitCode"):
            last = each.get("lastState", {}).get("terminated", {}).get("message") or state.get("message", "")
            said = as_clause(last.strip().rpartition("\n")[2])
            yield f"The pod {name} fails with the image '{each['image']}' ({said}). {BUILD_ADVICE}"


def _last_warning(cluster: Cluster, name: str) -> str:
    events = cluster.find("events", fieldSelector=f"involvedObject.name={name},type=Warning")
    return as_clause(events[-1]["message"]) if events else ""


def _refusal(cluster: Cluster, said: str) -> str:
    said = as_clause(said.rpartition("is forbidden: ")[2])
    if "NET_ADMIN" in said:
        return (
            f"A policy in {cluster} forbids NET_ADMIN, which tc needs ({said}). Use a namespace that allows "
            "it, or do without tc: --set fleet.link=pacing."
        )
    if "exceeded quota" in said:
        what = "too few cores" if "cpu" in said else "too little room"
        return f"The quota of {cluster} leaves {what} ({said}). {_SMALLER}."
    return f"The run is refused in {cluster}: {said}."
