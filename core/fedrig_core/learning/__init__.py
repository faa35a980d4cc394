"""Trains and evaluates models, and converts between a model and its vector of weights."""
