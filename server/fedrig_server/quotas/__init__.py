"""Sets workers' CPU quotas and memory limits, through the one helper that holds the Docker socket."""
