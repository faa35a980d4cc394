"""Selectors, which choose the devices that get a task."""
