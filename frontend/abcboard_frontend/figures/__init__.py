"""Plotly figures as JSON dicts, which avoids the slow validation in plotly.graph_objects."""
