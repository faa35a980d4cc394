"""Starting a run, on each kind of fleet."""
