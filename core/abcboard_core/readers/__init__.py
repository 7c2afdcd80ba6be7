"""Readers for uploaded tables, arrays and zip archives."""
