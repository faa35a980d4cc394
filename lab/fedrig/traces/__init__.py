"""Imports, writes and describes the traces that say when each device is online."""
