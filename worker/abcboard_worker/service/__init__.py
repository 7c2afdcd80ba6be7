"""The worker's processes: Celery consumers, the fork server, and one process per run or job."""
