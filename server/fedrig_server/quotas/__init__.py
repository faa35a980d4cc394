"""Sets workers' CPU quotas and memory limits, through a helper that can call Docker or Kubernetes."""
