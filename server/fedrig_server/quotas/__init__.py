"""Sets workers' CPU quotas and memory limits, through a helper that has the right to."""
