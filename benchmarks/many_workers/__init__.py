"""Measures the server's CPU time and memory for each worker and each task, with up to 1,000 workers.

The server is the real one, with its log, metrics and dashboard. It runs Synthetic with a worker for each
device. The workers are light: hundreds share a process, and each has its own connections over loopback.
"""
