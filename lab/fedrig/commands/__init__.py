"""Defines the commands that `cli.py` adds to its own. Each imports what it needs only when it is called."""
