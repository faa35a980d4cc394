"""Starts, repeats and resumes runs: in the simulator, on local processes or in containers."""
