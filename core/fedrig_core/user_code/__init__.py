"""What users bring: a task or an algorithm in a Python file, a table, and the packages that those need."""
