"""Stores prepared data sets, and divides them among devices."""
