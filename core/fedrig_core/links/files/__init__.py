"""Reads rate traces from files: it tells their formats apart, and reads plain CSV files."""
