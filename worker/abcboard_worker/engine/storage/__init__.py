"""Writes the history and the checkpoint."""
