"""The REST API, the event streams and the page routes."""
