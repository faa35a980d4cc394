"""The networked fleets: live and pooled."""
