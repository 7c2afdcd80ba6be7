"""The Celery configuration of the backend and the workers. Messages contain only task ids."""

from typing import Literal

from celery import Celery
from kombu import Queue

from abcboard_core.store.data_directory import DataDirectory

QueueName = Literal["runs", "jobs", "long_jobs"]
"""Each queue has one consumer per worker, and a Celery task of the same name."""


def get_task_name(queue: QueueName) -> str:
    return f"abcboard.{queue}"


def make_broker_queue(queue: QueueName, data_id: str) -> Queue:
    """Create a queue whose name includes `data_id`, so that data directories can share a broker.

    Messages are not acknowledged: the backend republishes tasks that no worker has locked.
    """
    name = f"{get_task_name(queue)}.{data_id}"
    return Queue(name, routing_key=name, no_ack=True)


def create_celery_app(url: str | None, data_directory: DataDirectory) -> Celery:
    """Create an app for the broker at `url`, or for the SQLite queue if `url` is None.

    `url` must come from `normalize_broker_url`.
    """
    app = Celery("abcboard", set_as_current=False, fixups=[])
    app.conf.update(
        accept_content=["json"],
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        task_ignore_result=True,
        task_publish_retry=False,
        worker_enable_remote_control=False,
        worker_prefetch_multiplier=0,
    )
    options: dict[str, object]
    if url is None:
        app.conf.broker_transport = "abcboard_core.sqlite_transport:Transport"
        options = {"file": str(data_directory.local_queue)}
    else:
        options = {"socket_timeout": 5, "socket_connect_timeout": 5, "socket_keepalive": True}
    # Unlike broker_url, these two are not overridden by another project's CELERY_BROKER_URL.
    app.conf.broker_read_url = app.conf.broker_write_url = url or "localhost"
    app.conf.broker_transport_options = options
    return app
