"""Holds the Flower ClientApp, and the worker that runs it as one device after another."""
