"""The interface of an executor."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

from abcboard_core.dataset import Dataset
from abcboard_core.problem import Problem
from abcboard_worker.engine.execution.tasks import Task


@dataclass(frozen=True)
class ActiveCall:
    """What a process is doing for its task."""

    indices: range
    """The simulations that it is running or scoring; empty while it loads the model."""
    elapsed_s: float
    call_count: int
    """The model calls that the task has begun."""


@dataclass(frozen=True)
class ProcessFailure:
    """The outcome of a task whose process has ended."""

    call: ActiveCall
    exit_code: int | None
    """None if the executor ended it at the task's timeout."""


class Completion(NamedTuple):
    task: Task
    outcome: Any
    """The task's result, the exception that it raised, or a ProcessFailure."""


class Executor(ABC):
    """Calls `run_task` somewhere. Tasks complete in any order."""

    task_duration_s = (0.003, 0.1)
    """The shortest task that outweighs its own overhead, and the longest that is still useful."""

    @abstractmethod
    def start(self, problem: Problem) -> None:
        """Make the tasks that are submitted from now on belong to `problem`."""

    @abstractmethod
    def share_dataset(self, dataset: Dataset) -> None:
        """Give later processes what observed() gave the first one, since it may be random."""

    @abstractmethod
    def get_slot_count(self) -> int:
        """Return the number of tasks that can run at once. It may change, and may be 0."""

    @abstractmethod
    def submit(self, task: Task) -> None: ...

    @abstractmethod
    def wait_for_completions(self, timeout_s: float) -> list[Completion]:
        """Return the new completions as soon as there is one, or none after `timeout_s`."""

    def find_longest_call(self) -> tuple[Task, ActiveCall] | None:
        """Return the call that has been running the longest, with its task."""
        return None

    def get_wait_reason(self) -> str | None:
        """Explain why no task can run, if so."""
        return None

    @abstractmethod
    def cancel(self) -> None:
        """End all unfinished tasks, which then never complete."""

    @abstractmethod
    def close(self) -> None:
        """Cancel any tasks, and release all resources."""
