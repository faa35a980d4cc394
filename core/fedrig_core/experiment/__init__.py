"""Defines an experiment's keys, and reads, checks and saves experiments."""
