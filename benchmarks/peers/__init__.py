"""Other simulators, each doing the work of a fedrig run. They run in `.venv-peers`."""
