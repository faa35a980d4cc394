"""Holds the rules that the lab, the server and a real board must agree on."""
