"""Learned summary statistics, in NumPy alone."""
