"""Compresses devices' updates, by quantising them or by making them sparse."""
