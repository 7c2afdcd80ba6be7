"""Runs a scheme's training in processes of its own.

The run's process then still notices a cancel, and neither it nor the model's processes load JAX.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from abcboard_core.problem import Problem
from abcboard_worker.engine.execution.local import LocalExecutor
from abcboard_worker.engine.execution.runner import TaskRunner
from abcboard_worker.engine.execution.tasks import FunctionTask, Task
from abcboard_worker.engine.progress import ProgressTracker
from abcboard_worker.learning.rounds import MEMBER_COUNT
from abcboard_worker.slots import SlotShare, SlotTable

_POLL_INTERVAL_S = 0.005


class LearningPool:
    """It forks at its first use."""

    def __init__(
        self, problem: Problem, cores: int, slot_table: SlotTable | None, tracker: ProgressTracker
    ) -> None:
        self._problem, self._slot_table, self._tracker = problem, slot_table, tracker
        self._slot_count = min(cores, MEMBER_COUNT) if problem.spec.scheme == "neural" else 1
        self._executor: LocalExecutor | None = None
        self.on_poll: Callable[[], None] = lambda: None
        """Called repeatedly during `map`."""

    def map(self, functions: Sequence[Callable[[], Any]]) -> list[Any]:
        """A `MapFunction`. A time limit does not interrupt it, which would waste simulations."""
        if self._executor is None:
            self._executor = LocalExecutor(self._slot_count)
            self._executor.slot_share = SlotShare(self._slot_count, self._slot_table)
            self._executor.keeps_idle_processes = True
            spec = self._problem.spec.model_copy(update={"threads": 1})
            self._executor.start(replace(self._problem, spec=spec))
        runner = TaskRunner(self._executor, self._problem.spec)
        tasks: list[Task] = [FunctionTask(function) for function in functions]
        for task in tasks:
            runner.submit(task)
        results: dict[Task, Any] = {}
        while len(results) < len(tasks):
            self._tracker.report_if_due()
            self.on_poll()
            results.update(runner.wait_for_results(_POLL_INTERVAL_S))
        self._executor.slot_share.release()
        return [results[task] for task in tasks]

    def close(self) -> None:
        if self._executor:
            self._executor.close()
