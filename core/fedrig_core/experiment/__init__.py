"""Defines an experiment's keys, with their types, ranges and defaults."""
