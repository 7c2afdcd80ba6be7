"""Updating of runs from the server's event stream until they have ended."""

import math
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from abcboard.progress import ProgressCallback, RunSnapshot, create_progress_display
from abcboard_core.errors import NotFoundError

if TYPE_CHECKING:
    from abcboard.connection import Connection

_MAX_RUNS_PER_STREAM = 1000
_RECONNECT_DELAY_S = 0.05


def wait_until_ended(
    connection: "Connection",
    runs: Sequence[RunSnapshot],
    timeout_s: float | None,
    show_progress: bool,
) -> None:
    """Update each run's `json` until all have ended. Raises TimeoutError after `timeout_s`."""
    deadline = math.inf if timeout_s is None else time.monotonic() + timeout_s
    with create_progress_display(runs, show_progress) as on_update:
        for start in range(0, len(runs), _MAX_RUNS_PER_STREAM):
            batch = runs[start : start + _MAX_RUNS_PER_STREAM]
            _apply_events(connection, batch, deadline, on_update)


def _apply_events(
    connection: "Connection",
    runs: Sequence[RunSnapshot],
    deadline: float,
    on_update: ProgressCallback,
) -> None:
    active_ids = {run.id for run in runs}
    runs_by_id: dict[str, list[RunSnapshot]] = {}
    for run in runs:
        runs_by_id.setdefault(run.id, []).append(run)
    while True:
        # Without a read timeout, an idle stream would block the deadline and worker checks.
        read_timeout_s = 1 if deadline < math.inf or connection.is_temporary else math.inf
        for event_name, payload in connection.stream_events(sorted(active_ids), read_timeout_s):
            if event_name == "deleted":
                raise NotFoundError(f"Run {payload['id']} was deleted.")
            if event_name == "run":
                for run in runs_by_id[payload["id"]]:
                    run.json = payload
                    on_update(run)
                if run.ended:
                    active_ids.discard(run.id)
            if active_ids and time.monotonic() > deadline:
                break
        if not active_ids:
            return
        if time.monotonic() > deadline:
            raise TimeoutError(
                f"Run {min(active_ids)} did not end within the timeout, and is still active."
            )
        connection.check_worker()
        time.sleep(_RECONNECT_DELAY_S)
