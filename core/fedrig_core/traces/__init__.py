"""Reads and generates behaviour traces, which say when each device is online."""
