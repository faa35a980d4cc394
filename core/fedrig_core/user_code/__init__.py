"""Loads and checks what users bring: Python files, CSV tables, and the packages that those need."""
