"""Runs studies, in which one file describes many runs, and reports what the runs show together."""
