"""The server: the round protocol, the fleets that it drives, and what they need."""
