"""Estimates the time of a training step from its work by kind of operator."""
