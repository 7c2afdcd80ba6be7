"""Loads one analysis of a pyABC script as a model."""
