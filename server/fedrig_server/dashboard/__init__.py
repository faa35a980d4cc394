"""Shows a run in the browser, as a live page or as `report.html`. Both are built from its events."""
