"""Plotly figures, page templates, styles and scripts."""
