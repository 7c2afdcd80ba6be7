"""Code shared by the server and the worker: the run spec, the data directory and statistics."""
