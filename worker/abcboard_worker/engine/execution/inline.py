"""An executor without processes, for tests and debugging. It cannot end a task."""

import tempfile
from contextlib import ExitStack, chdir
from pathlib import Path

from abcboard_core.dataset import Dataset
from abcboard_core.problem import Problem
from abcboard_worker.engine.execution.base import Completion, Executor
from abcboard_worker.engine.execution.context import WorkerContext
from abcboard_worker.engine.execution.tasks import Task, run_task
from abcboard_worker.models.code import ModelCode


class InlineExecutor(Executor):
    """Runs the newest task first, in this process, so that results arrive out of order."""

    def __init__(self, slot_count: int) -> None:
        self._slot_count = slot_count
        self._tasks: list[Task] = []
        self._resources = ExitStack()

    def start(self, problem: Problem) -> None:
        self.close()
        directory = self._resources.enter_context(tempfile.TemporaryDirectory())
        self._resources.enter_context(chdir(directory))
        self._resources.callback(ModelCode.deactivate)
        self._context = WorkerContext(problem, Path(directory))

    def share_dataset(self, dataset: Dataset) -> None:
        pass

    def get_slot_count(self) -> int:
        return self._slot_count

    def submit(self, task: Task) -> None:
        self._tasks.append(task)

    def wait_for_completions(self, timeout_s: float) -> list[Completion]:
        if not self._tasks:
            return []
        task = self._tasks.pop()
        return [Completion(task, run_task(task, self._context))]

    def cancel(self) -> None:
        self._tasks.clear()

    def close(self) -> None:
        self.cancel()
        self._resources.close()
