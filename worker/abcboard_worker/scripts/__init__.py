"""Captures the analyses of a pyABC script, and runs them on stock pyABC where needed."""
