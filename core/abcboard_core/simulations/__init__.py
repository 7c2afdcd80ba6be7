"""The simulation store: its file format, its download, and the checks that reuse needs."""
