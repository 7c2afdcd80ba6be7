"""Distances from a batch of simulations to the data."""
