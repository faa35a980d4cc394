"""Registers the real boards of a live run, collects their scores, and watches their health."""
