"""The data directory: models, data sets and runs on disk."""
