"""Import and export of runs."""
