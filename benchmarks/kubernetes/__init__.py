"""Runs on a real two-node Kubernetes cluster, which `deploy/offline/cluster.sh` starts on this machine."""
