"""Imports rate traces from published formats, and describes them, for `fedrig link`."""
