"""The Celery worker, the engine and the distances."""
