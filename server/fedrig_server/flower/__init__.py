"""Adapts Flower's stock strategies, users' Flower apps and a stock SuperLink to fedrig's rounds."""
