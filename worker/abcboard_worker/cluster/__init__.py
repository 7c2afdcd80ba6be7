"""What runs inside Dask's scheduler and workers. It imports no numerical library."""
