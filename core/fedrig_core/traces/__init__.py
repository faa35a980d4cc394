"""Behaviour traces: when each device is online."""
