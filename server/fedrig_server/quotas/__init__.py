"""CPU quotas: the one helper that holds the Docker socket, and its client."""
