"""Holds the fleets, which say how long tasks take: one computes that, and the others measure it."""
