"""Maintains the sample of failed simulations in the history."""

from time import perf_counter

import numpy as np

from abcboard_core.checkpoint import write_state
from abcboard_core.failures import STATE_NAME, FailureSample
from abcboard_worker.engine.messages import SimulationRows, TaskResult
from abcboard_worker.engine.storage.history import HistoryWriter

_STORE_INTERVAL_S = 1


class FailureRecorder:
    def __init__(self, history: HistoryWriter) -> None:
        self._history = history
        self.sample = FailureSample.read(history.connection)
        self._has_failures = any(cause != "all" for _, cause in self.sample.rows)
        self._is_changed, self._stored_at = False, perf_counter()

    def record_proposals(self, rows: SimulationRows) -> None:
        indices = np.arange(rows.start, rows.start + len(rows.values))
        self.sample.add_draws((rows.model, "all"), rows.t, indices, rows.values)
        self._is_changed |= self._has_failures

    def record_result(self, rows: SimulationRows, result: TaskResult) -> None:
        """`rows` includes the simulations of `result`."""
        for cause, indices in result.failures.items():
            if indices[0] >= 0:
                values = rows.values[indices - rows.start]
                self.sample.add_draws((rows.model, cause), rows.t, indices, values)
                self.sample.messages = result.messages | self.sample.messages
                self._is_changed = self._has_failures = True

    def store(self) -> None:
        """Queue the sample for the history's next transaction, if it has changed."""
        if self._is_changed:
            connection, state = self._history.connection, self.sample.get_state()
            self._history.defer_write(
                STATE_NAME, lambda: write_state(connection, STATE_NAME, state)
            )
            self._is_changed, self._stored_at = False, perf_counter()

    def store_if_due(self) -> None:
        if perf_counter() - self._stored_at > _STORE_INTERVAL_S:
            self.store()
