"""Publishing of tasks, which keeps every unfinished task either queued or with a worker."""

import logging
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from abcboard_backend.settings import Settings
from abcboard_core.run import ENDED_STATUSES, Status
from abcboard_core.store.task_directory import TaskDirectory

if TYPE_CHECKING:
    from abcboard_core.broker import QueueName

_RECONCILE_INTERVAL_S = 0.25
_LOST_TASK_TIMEOUT_S = 1  # How long a task may be neither queued nor locked.

log = logging.getLogger(__name__)


@dataclass
class _QueuedTask:
    queue: "QueueName"
    task_directory: TaskDirectory
    status: Status = "queued"
    state_mtime_ns: int = 0
    """The state file's modification time when the task was published."""


class TaskPublisher:
    """Accesses the broker from one background thread, so that requests never block on it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._tasks: dict[str, _QueuedTask] = {}  # in publishing order
        self._outbox: deque[_QueuedTask] = deque()
        self._last_nonempty_times: dict[QueueName, float] = {}
        self._lock = threading.Lock()
        self._wakeup = threading.Event()
        self._stop_requested = False
        self._thread = threading.Thread(
            target=self._run_connection_loop, name="publisher", daemon=True
        )
        self.broker_reachable = True

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stop_requested = True
        self._wakeup.set()
        self._thread.join(timeout=1)

    def publish(self, queue: "QueueName", task_directory: TaskDirectory) -> None:
        """Queue the task, and track it until it has ended."""
        task = _QueuedTask(
            queue, task_directory, state_mtime_ns=_get_state_mtime_ns(task_directory)
        )
        with self._lock:
            self._tasks.pop(task_directory.id, None)
            self._tasks[task_directory.id] = task
        self._outbox.append(task)
        self._wakeup.set()

    def is_tracking(self, task_id: str) -> bool:
        return task_id in self._tasks

    def list_task_ids(self, queue: "QueueName", *, waiting_only: bool = False) -> list[str]:
        """List the ids of unfinished tasks in queue order, as of the last reconciliation.

        If `waiting_only` is true, running tasks are excluded.
        """
        with self._lock:
            tasks = [task for task in self._tasks.values() if task.queue == queue]
        return [
            task.task_directory.id
            for task in tasks
            if not (waiting_only and task.status == "running")
        ]

    def _run_connection_loop(self) -> None:
        # Imported in this thread, so that loading Celery does not delay the first requests.
        from abcboard_core.broker import create_celery_app

        app = create_celery_app(self._settings.broker, self._settings.data_directory)
        while not self._stop_requested:
            try:
                with app.connection_for_write() as connection:
                    connection.ensure_connection(max_retries=0)
                    self.broker_reachable = True
                    self._run_publish_loop(app, connection)
            except Exception as error:  # Exception types differ by transport.
                if self.broker_reachable:
                    log.warning("The broker cannot be reached; runs wait for it. (%s)", error)
                self.broker_reachable = False
                self._reconcile_tasks()
                time.sleep(_RECONCILE_INTERVAL_S)

    def _run_publish_loop(self, app: Any, connection: Any) -> None:
        from abcboard_core.broker import get_task_name, make_broker_queue

        producer = app.amqp.Producer(connection, auto_declare=False)
        next_reconcile_time = 0.0
        while not self._stop_requested:
            self._wakeup.clear()
            while self._outbox:
                task = self._outbox[0]
                queue = make_broker_queue(task.queue, self._settings.data_directory.id)
                app.send_task(
                    get_task_name(task.queue),
                    [task.task_directory.id],
                    queue=queue,
                    producer=producer,
                    ignore_result=True,
                )
                self._last_nonempty_times[task.queue] = time.monotonic()
                self._outbox.popleft()
            if time.monotonic() >= next_reconcile_time:
                self._reconcile_tasks()
                self._republish_lost_tasks(connection)
                next_reconcile_time = time.monotonic() + _RECONCILE_INTERVAL_S
            self._wakeup.wait(next_reconcile_time - time.monotonic())

    def _reconcile_tasks(self) -> None:
        """Stop tracking ended tasks, and republish interrupted ones."""
        with self._lock:
            tasks = list(self._tasks.values())
        for task in tasks:
            task.status = _reconcile_status(task.task_directory)
            if task.status in ENDED_STATUSES:
                with self._lock:
                    if self._tasks.get(task.task_directory.id) is task:
                        del self._tasks[task.task_directory.id]
            elif (
                task.status == "interrupted"
                and _get_state_mtime_ns(task.task_directory) != task.state_mtime_ns
            ):
                self.publish(task.queue, task.task_directory)

    def _republish_lost_tasks(self, connection: Any) -> None:
        """Republish waiting tasks whose queue is empty: a broker or worker crash lost them."""
        from abcboard_core.broker import make_broker_queue

        with self._lock:
            waiting_tasks = [task for task in self._tasks.values() if task.status != "running"]
        now = time.monotonic()
        for queue_name in {task.queue for task in waiting_tasks}:
            queue = make_broker_queue(queue_name, self._settings.data_directory.id)
            if queue(connection.default_channel).queue_declare().message_count:
                self._last_nonempty_times[queue_name] = now
            elif now - self._last_nonempty_times.get(queue_name, now) > _LOST_TASK_TIMEOUT_S:
                self._outbox.extend(task for task in waiting_tasks if task.queue == queue_name)
                self._wakeup.set()


def _get_state_mtime_ns(task_directory: TaskDirectory) -> int:
    try:
        return task_directory.state_file.stat().st_mtime_ns
    except OSError:
        return 0


def _reconcile_status(task_directory: TaskDirectory) -> Status:
    """Return the task's status, after recording a crashed owner or a pending cancellation."""
    try:
        status = task_directory.get_status() if task_directory.path.is_dir() else "failed"
    except (OSError, ValueError):
        return "failed"  # The task directory is corrupt.
    if status == "running" or (
        status not in ENDED_STATUSES and task_directory.cancel_marker.exists()
    ):
        # On a full disk, the next reconciliation retries.
        with suppress(OSError), task_directory.acquire_lock() as is_locked:
            if is_locked:
                status = task_directory.reconcile_status()
    return status
