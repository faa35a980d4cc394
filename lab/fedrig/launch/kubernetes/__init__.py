"""Runs an experiment on a Kubernetes cluster. `supervisor` and `worker_pods` run in the server's pod."""

from importlib.util import find_spec

from fedrig_core.errors import InputError

if find_spec("kubernetes") is None:
    raise InputError("Kubernetes needs its client. In fedrig's clone, run: pip install '.[kubernetes]'")
