"""Schedules, which decide when tasks start and when a round closes. They have no I/O and no clock."""
