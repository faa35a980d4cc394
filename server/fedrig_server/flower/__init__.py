"""Adapters for Flower's stock strategies, for users' Flower apps and for a stock SuperLink."""
