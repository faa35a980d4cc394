"""Calls a cluster's API through the official client, and turns its failures into messages."""

import json
import socket
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, Self, cast

import urllib3
import websocket
import yaml
from kubernetes import client, config, stream

from fedrig.launch.on_cluster import ClusterTroubleError, RefusedError

Object = dict[str, Any]  # as the API writes it in JSON

_TIMEOUT_S, _TIMEOUT_IN_A_POD_S = 10, 3
# Every call can be repeated. A repeated creation meets a conflict, which `create` allows.
_RETRY = urllib3.Retry(
    2, backoff_factor=0.5, allowed_methods=None, status_forcelist=(429, 502, 503, 504), raise_on_status=False
)
_GROUPS = {
    "statefulsets": "apis/apps/v1",
    "roles": "apis/rbac.authorization.k8s.io/v1",
    "rolebindings": "apis/rbac.authorization.k8s.io/v1",
}
_CHOOSE = "'kubectl config use-context' chooses a cluster, and KUBECONFIG names another file"


class ClusterError(ClusterTroubleError):
    """Says that the API did not answer, or refused a call. `status` is HTTP's, or 0 without an answer."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status

    @property
    def may_pass(self) -> bool:
        """Whether the same call may work later, as when the control plane is restarting."""
        return (
            self.status in (0, HTTPStatus.TOO_MANY_REQUESTS)
            or self.status >= HTTPStatus.INTERNAL_SERVER_ERROR
        )


class Cluster:
    """Reads and changes the objects of one namespace. Any thread may use it."""

    def __init__(
        self, settings: client.Configuration, context: str, namespace: str, timeout_s: float
    ) -> None:
        self.context, self.namespace, self.address = context, namespace, str(settings.host)
        self._timeout_s = timeout_s
        settings.retries = _RETRY
        self._settings, self._client = settings, client.ApiClient(settings)

    @classmethod
    def from_kubeconfig(cls, context: str | None = None, namespace: str | None = None) -> Self:
        """Uses the current context and its namespace, unless others are named."""
        settings = client.Configuration()
        try:
            config.load_kube_config(context=context, client_configuration=settings)
            contexts, current = config.list_kube_config_contexts()
            chosen = next(each for each in contexts if each["name"] == (context or current["name"]))
        except (config.ConfigException, OSError, TypeError, ValueError, yaml.YAMLError) as error:
            reason = as_clause(str(error))
            raise RefusedError(
                f"No cluster is set up in {config.KUBE_CONFIG_DEFAULT_LOCATION} ({reason}). {_CHOOSE}."
            ) from error
        return cls(
            settings, chosen["name"], namespace or chosen["context"].get("namespace") or "default", _TIMEOUT_S
        )

    @classmethod
    def from_pod(cls, namespace: str) -> Self:
        """Uses the service account of the pod that this process runs in."""
        settings = client.Configuration()
        config.load_incluster_config(client_configuration=settings)
        return cls(settings, "in-cluster", namespace, _TIMEOUT_IN_A_POD_S)

    def __str__(self) -> str:
        return f"the namespace '{self.namespace}' of '{self.context}'"

    def get(self, plural: str, name: str) -> Object | None:
        return self._call("GET", self._path(plural, name), allowed=HTTPStatus.NOT_FOUND) or None

    def find(self, plural: str, **selectors: str) -> list[Object]:
        return list(self._call("GET", self._path(plural), query=selectors)["items"])

    def create(self, manifest: Object) -> None:
        self._call("POST", self._path(plural_of(manifest)), manifest, allowed=HTTPStatus.CONFLICT)

    def delete(self, plural: str, name: str, options: Object | None = None) -> None:
        """Deletes an object at once, if it exists. It waits for no node, which may be dead."""
        options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background", **(options or {})}
        self._call("DELETE", self._path(plural, name), options, allowed=HTTPStatus.NOT_FOUND)

    def set_cpu_limit(self, pod: str, container: str, limit: str) -> None:
        change = {"spec": {"containers": [{"name": container, "resources": {"limits": {"cpu": limit}}}]}}
        self._call("PATCH", self._path("pods", pod, "resize"), change)

    def allows(self, verb: str, group: str, resource: str) -> bool:
        """Returns whether this user may do that in the namespace."""
        plural, _, subresource = resource.partition("/")
        asked = {"verb": verb, "group": group, "resource": plural, "subresource": subresource}
        review = {"spec": {"resourceAttributes": {"namespace": self.namespace, **asked}}}
        answer = self._call("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)
        return bool(answer["status"]["allowed"])

    def connect(self, pod: str, port: int) -> socket.socket:
        """Returns a connection to a port on the pod's loopback address, forwarded through the API."""
        websocket.setdefaulttimeout(3 * self._timeout_s)  # the client gives its handshake none
        with client.ApiClient(self._settings) as own:  # forwarding alters the client for a moment
            opener = client.CoreV1Api(own).connect_get_namespaced_pod_portforward
            try:
                forward = stream.portforward(opener, pod, self.namespace, ports=str(port))
            except client.ApiException as error:
                raise ConnectionError(str(error.reason).partition(" -+-")[0]) from error
        return cast(socket.socket, forward.socket(port))

    def _path(self, plural: str, *below: str) -> str:
        return "/".join(["", _GROUPS.get(plural, "api/v1"), "namespaces", self.namespace, plural, *below])

    def _call(
        self,
        method: str,
        path: str,
        body: Object | None = None,
        query: Mapping[str, str] | None = None,
        allowed: HTTPStatus | None = None,
    ) -> Object:
        """Returns the answer, which is empty if its status is the failure that is `allowed`."""
        kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        request = self._client.param_serialize(
            method,
            path,
            query_params=query,
            header_params={"Accept": "application/json", "Content-Type": kind},
            body=body,
            auth_settings=["BearerToken"],
        )
        try:
            response = self._client.call_api(*request, _request_timeout=self._timeout_s)
            content = response.read()
        except (urllib3.exceptions.HTTPError, client.ApiException, OSError) as error:
            raise ClusterError(
                f"The cluster '{self.context}' does not answer at {self.address} ({_cause(error)}). "
                f"Check that it runs. {_CHOOSE}."
            ) from error
        if response.status == allowed:
            return {}
        if response.status == HTTPStatus.UNAUTHORIZED:
            text = f"The cluster '{self.context}' does not know your credentials. Log in to it again."
            raise ClusterError(text, response.status)
        try:
            answer: Object = json.loads(content)
        except ValueError as error:
            text = f"{self.address} answers with status {response.status}, and not as Kubernetes does."
            raise ClusterError(text, response.status) from error
        if response.status >= HTTPStatus.BAD_REQUEST:
            raise ClusterError(str(answer.get("message") or response.reason), response.status)
        return answer


def plural_of(manifest: Object) -> str:
    return f"{manifest['kind'].lower()}s"


def as_clause(text: str) -> str:
    """Returns a message as one line without its full stop, so that it fits into a sentence."""
    return " ".join(text.split()).rstrip(".")


def _cause(error: BaseException) -> str:
    while (deeper := error.__cause__) is not None:
        error = deeper
    return getattr(error, "strerror", None) or " ".join(str(error).split())
