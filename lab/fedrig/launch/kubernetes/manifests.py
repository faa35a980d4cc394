"""Fills in the manifests under `deploy/kubernetes` for one run."""

import math
import tempfile
from collections.abc import Mapping
from pathlib import Path
from string import Template
from typing import Any

import yaml

from fedrig.launch.kubernetes.cluster import Object
from fedrig.launch.kubernetes.names import UNTHROTTLED_CPU, RunNames
from fedrig_core import resources
from fedrig_core.experiment.schema import Experiment
from fedrig_core.net.identity import AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE
from fedrig_server.security.authority import Authority
from fedrig_server.security.certificates import Holder

FOLDER = resources.ROOT / "deploy" / "kubernetes"
RESIZE = "pods/resize"
_LEAST_MILLICORES, _MOST_MILLICORES = 100, 1000  # that a worker reserves; it trains on one core
_USER_ID = 65532


def templates(file_name: str = "run.yaml") -> list[Object]:
    return list(yaml.safe_load_all((FOLDER / file_name).read_bytes()))


def manifests_for(experiment: Experiment, names: RunNames, namespace: str, image: str) -> list[Object]:
    """Returns the run's objects, in the order in which to create them, with new certificates."""
    fleet, workers = experiment.fleet, experiment.workers
    millicores = math.floor(1000 * (fleet.cores or 0) / workers)
    values = {
        "name": names.run,
        "namespace": namespace,
        "image": image,
        "worker_count": workers,
        "worker_count_text": str(workers),
        "worker_pods": names.worker_pods(workers),
        "reserved_cpu": f"{min(max(millicores, _LEAST_MILLICORES), _MOST_MILLICORES)}m",
        "unthrottled_cpu": UNTHROTTLED_CPU,
        **_identities(),
    }
    manifests: list[Object] = [_filled(each, values) for each in templates()]
    for each in manifests:
        labels = {"app.kubernetes.io/name": "fedrig", "app.kubernetes.io/instance": names.run}
        each["metadata"] |= {"namespace": namespace, "labels": labels | each["metadata"].get("labels", {})}
        if each["kind"] == "Role" and fleet.cpu == "pacing":
            each["rules"] = [rule for rule in each["rules"] if RESIZE not in rule["resources"]]
        if each["kind"] in ("Pod", "StatefulSet"):
            (container,) = each["spec"].get("template", each)["spec"]["containers"]
            _drop_what_pacing_does_without(container, experiment)
    return manifests


def as_text(manifests: list[Object]) -> str:
    return yaml.safe_dump_all(manifests, sort_keys=False)


def _drop_what_pacing_does_without(container: Object, experiment: Experiment) -> None:
    if experiment.fleet.link == "pacing":
        container["args"].remove("--shape-links")
        container["securityContext"] |= {"runAsUser": _USER_ID, "runAsGroup": _USER_ID, "runAsNonRoot": True}
        del container["securityContext"]["capabilities"]["add"]
    if experiment.fleet.cpu == "pacing" and "--set-quotas" in container["args"]:
        container["args"].remove("--set-quotas")


def _identities() -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="fedrig-") as scratch:
        authority = Authority.open(Path(scratch))
        worker = authority.issue("workers", "worker")
        server = {
            name: (authority.server_folder / name).read_bytes()
            for name in (AUTHORITY_FILE, CERTIFICATE_FILE, KEY_FILE)
        }
        admitted = authority.gate().path_of(Holder.of(worker[CERTIFICATE_FILE]))
    server["worker.pem"] = worker[CERTIFICATE_FILE]
    return {
        "server_identity": {name: content.decode() for name, content in server.items()},
        "worker_identity": {name: content.decode() for name, content in worker.items()},
        "worker_certificate_path": admitted.relative_to(authority.server_folder).as_posix(),
    }


def _filled(template: Any, values: Mapping[str, Any]) -> Any:
    """Substitutes in the parsed template, so that no value is ever read as YAML."""
    match template:
        case dict():
            return {key: _filled(each, values) for key, each in template.items()}
        case list():
            return [_filled(each, values) for each in template]
        case str() if (key := template.removeprefix("${").removesuffix("}")) != template and key in values:
            # A list that stood twice would be printed as a YAML alias, so each place gets a copy.
            return values[key][:] if isinstance(values[key], list) else values[key]
        case str():
            return Template(template).substitute(values)
    return template
