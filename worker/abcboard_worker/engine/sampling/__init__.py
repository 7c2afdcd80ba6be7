"""Turns a scheme's plan into tasks, and their results into a sample."""
