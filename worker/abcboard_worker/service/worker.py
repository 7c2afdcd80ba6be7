"""The Celery worker: one consumer per queue, whose tasks only supervise child processes."""

import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from abcboard_core.broker import QueueName, create_celery_app, get_task_name, make_broker_queue
from abcboard_core.cluster import ClusterOptions
from abcboard_core.store.data_directory import DataDirectory, is_valid_id
from abcboard_core.workers import HEARTBEAT_INTERVAL_S, Worker, register_worker, write_heartbeat
from abcboard_worker.service.admission import can_accept_run
from abcboard_worker.service.supervisor import RUN_PROCESS, Supervisor

_JOB_CONCURRENCY = 16  # high, so that a few hanging models do not block other jobs
_JOB_PROCESS = "job_process"
_STATUS_INTERVAL_S = 0.25
_ADMISSION_INTERVAL_S = 0.1

logger = logging.getLogger("abcboard.worker")


def run_worker(
    supervisor: Supervisor, broker: str | None, cluster_options: str, exit_on_stdin_eof: bool
) -> int:
    """Consume runs and jobs until a stop signal, requeue them, and return the exit code.

    `cluster_options` is the JSON of a ClusterOptions, or empty.
    """
    logging.basicConfig(format="%(asctime)s worker: %(message)s")
    logger.setLevel(logging.WARNING if exit_on_stdin_eof else logging.INFO)
    data_directory = DataDirectory(supervisor.data_directory)
    worker = Worker(
        id=supervisor.id,
        host=socket.gethostname(),
        pid=os.getpid(),
        cores=supervisor.cores,
        started=datetime.now(UTC),
    )
    monitor = None
    if cluster_options:
        from abcboard_worker.service.cluster_monitor import ClusterMonitor  # Dask is slow to load

        monitor = ClusterMonitor(ClusterOptions.model_validate_json(cluster_options))
        supervisor.get_cluster = lambda: monitor.connection
    exit_codes: SimpleQueue[int] = SimpleQueue()  # safe to use from a signal handler

    def start_thread(target: Callable[..., object], *args: Any, exit_code: int = 1) -> None:
        """Call `target(*args)` in a daemon thread, and stop the worker when it returns."""

        def run_target() -> None:
            try:
                target(*args)
            except Exception:
                # Errors are expected during shutdown, which kills the fork server.
                if not supervisor.is_shutting_down:
                    logger.exception("Stopping after an error.")
            finally:
                exit_codes.put(exit_code)

        threading.Thread(target=run_target, daemon=True).start()

    def start_consumers() -> None:
        consumers = [
            _create_consumer(
                supervisor, broker, "long_jobs", _JOB_PROCESS, lambda times: len(times) < 2
            ),
            _create_consumer(
                supervisor,
                broker,
                "jobs",
                _JOB_PROCESS,
                lambda times: len(times) < _JOB_CONCURRENCY,
            ),
            _create_consumer(
                supervisor,
                broker,
                "runs",
                RUN_PROCESS,
                partial(can_accept_run, supervisor),
                mark_ready,
            ),
        ]
        if not supervisor.warm_up():
            if not supervisor.is_shutting_down:
                logger.error(
                    "The engine cannot be loaded in %s; see the error above.", sys.executable
                )
            return
        if monitor:
            monitor.is_ready.wait()
        start_thread(supervisor.maintain_prewarmed_processes)
        for consumer in consumers[:-1]:
            start_thread(_start_consumer, consumer)
        _start_consumer(consumers[-1])

    def mark_ready(_: Any) -> None:
        worker.ready = True
        write_heartbeat(data_directory.workers, worker)
        logger.info("Ready, with %d core(s), on %s", worker.cores, data_directory.path)

    for signal_number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(signal_number) != signal.SIG_IGN:  # nohup sets SIGHUP to SIG_IGN
            signal.signal(signal_number, lambda *_: exit_codes.put(0))
    with register_worker(data_directory.workers, worker):
        if exit_on_stdin_eof:
            start_thread(os.read, sys.stdin.fileno(), 1, exit_code=0)
        if monitor:
            start_thread(monitor.run)
        start_thread(start_consumers)
        written, written_at = worker.model_copy(), time.monotonic()
        while True:
            with suppress(Empty):
                exit_code = exit_codes.get(timeout=_STATUS_INTERVAL_S)
                break
            tasks = supervisor.active_tasks.copy().values()
            worker.run_count = sum(module == RUN_PROCESS for module, _ in tasks)
            worker.job_ids = [task_id for module, task_id in tasks if module == _JOB_PROCESS]
            worker.busy_cores = supervisor.slot_table.count_busy_cores()
            worker.cluster = monitor.status if monitor else None
            if worker != written or time.monotonic() - written_at > HEARTBEAT_INTERVAL_S:
                write_heartbeat(data_directory.workers, worker)
                written, written_at = worker.model_copy(), time.monotonic()
        supervisor.requeue_tasks()
        if monitor:
            monitor.stop()
    return exit_code


def _start_consumer(consumer: Any) -> None:
    consumer.app.set_current()  # Celery looks a task up in the current app of its thread
    consumer.start()


def _create_consumer(
    supervisor: Supervisor,
    broker: str | None,
    queue: QueueName,
    module_name: str,
    can_accept: Callable[[list[float]], bool],
    ready_callback: Callable[[Any], None] | None = None,
) -> Any:
    """`can_accept` receives the monotonic start times of the queue's tasks in progress."""
    app = create_celery_app(broker, DataDirectory(supervisor.data_directory))
    app.conf.task_queues = [make_broker_queue(queue, DataDirectory(supervisor.data_directory).id)]
    app.conf.task_default_queue = app.conf.task_queues[0].name

    start_times: list[float] = []
    changed = threading.Condition()

    def supervise_task(task_id: str, start_time: float) -> None:
        try:
            supervisor.supervise_task(module_name, task_id)
        finally:
            with changed:
                start_times.remove(start_time)
                changed.notify()

    def handle_task(task_id: str) -> None:
        """Block the consumer while the worker is full, so that an idle worker gets the next."""
        if is_valid_id(task_id):
            with changed:
                start_times.append(now := time.monotonic())
                threading.Thread(target=supervise_task, args=(task_id, now), daemon=True).start()
                while not can_accept(start_times):
                    changed.wait(_ADMISSION_INTERVAL_S)

    app.task(handle_task, name=get_task_name(queue), shared=False)
    return app.WorkController(
        hostname=f"{queue}@{supervisor.id}",
        pool_cls="solo",
        use_eventloop=False,
        ready_callback=ready_callback,
        without_gossip=True,
        without_heartbeat=True,
        without_mingle=True,
    )
