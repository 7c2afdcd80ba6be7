"""Sampling schemes. Each is pure: it does no I/O and reads no clock."""
