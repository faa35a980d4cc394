"""What crosses the network, and how a link is shaped."""
