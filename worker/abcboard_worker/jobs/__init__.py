"""One module per kind of job, each with a `run_job(request, context)` listed in `registry`."""
