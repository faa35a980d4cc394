"""An experiment: its keys, and how it is read and written."""
