"""Quantised and sparse updates: two codes for a vector, and how a reply is put into them."""
