"""Tracks how long simulations take, and notices one that takes far longer."""

import time

from abcboard_core.run_statistics import SlowSimulation
from abcboard_worker.engine.execution.runner import TaskRunner
from abcboard_worker.engine.messages import TaskResult

_INSPECTION_INTERVAL_S = 0.5
_MIN_SLOW_S, _MIN_SLOW_FIRST_S = 5, 60  # the latter while no simulation has finished
_MEAN_FACTOR, _LONGEST_FACTOR = 20, 2


class DurationMonitor:
    def __init__(self, runner: TaskRunner) -> None:
        self._runner = runner
        self._recent_s: dict[int, float] = {}
        self._count, self._total_s, self._longest_task_s = 0, 0.0, 0.0
        self._inspected_at = 0.0
        self._slow_simulation: SlowSimulation | None = None

    def record_result(self, model: int, result: TaskResult) -> None:
        task_s, count = result.model_s + result.distance_s, result.stop - result.start
        previous_s = self._recent_s.get(model, task_s / count)
        # Weighted by count, so that a few quick ones among uneven simulations do not enlarge tasks.
        weight = min(count / 20, 0.5)
        self._recent_s[model] = max((1 - weight) * previous_s + weight * task_s / count, 1e-9)
        self._count, self._total_s = self._count + count, self._total_s + task_s
        self._longest_task_s = max(self._longest_task_s, task_s)

    def get_recent_s(self, model: int) -> float | None:
        """Return the seconds per simulation of `model`, with its distance."""
        return self._recent_s.get(model)

    def find_slow_simulation(self) -> SlowSimulation | None:
        if time.monotonic() - self._inspected_at > _INSPECTION_INTERVAL_S:
            self._inspected_at, self._slow_simulation = time.monotonic(), self._inspect_calls()
        return self._slow_simulation

    def _inspect_calls(self) -> SlowSimulation | None:
        if (longest := self._runner.executor.find_longest_call()) is None:
            return None
        task, call = longest
        mean_s = self._total_s / self._count if self._count else None
        usual_s = max(_MEAN_FACTOR * (mean_s or 0), _LONGEST_FACTOR * self._longest_task_s)
        if call.elapsed_s < max(usual_s, _MIN_SLOW_S if self._count else _MIN_SLOW_FIRST_S):
            return None
        return SlowSimulation(
            parameters=self._runner.format_call(task, call.indices) or "its fixed parameters",
            elapsed_s=round(call.elapsed_s),
            typical_s=mean_s,
            suggested_timeout_s=float(f"{max(usual_s, 1 if self._count else 60):.2g}"),
        )
