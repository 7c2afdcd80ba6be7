"""Data for the figures and panels, shared by the pages, the API and the reports."""
