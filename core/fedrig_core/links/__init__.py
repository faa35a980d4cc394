"""Models the network: rates that vary, TCP's limits, and links that devices share."""
