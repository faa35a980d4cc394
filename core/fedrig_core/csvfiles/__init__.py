"""Reads CSV files as people really save them: it finds the table, and parses numbers, dates and names."""
