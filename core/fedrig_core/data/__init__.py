"""Prepared data sets, and how they are dealt out to devices."""
