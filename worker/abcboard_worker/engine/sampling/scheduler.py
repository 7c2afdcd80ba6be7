"""Keeps a window of tasks in flight over ranges of simulations.

The ranges and their blocks follow from earlier results alone. Timing decides only how many blocks
share a task, so it cannot change a result.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from abcboard_core.dataset import Dataset
from abcboard_core.run_statistics import StopReason
from abcboard_core.spec.run import ResolvedSpec
from abcboard_core.stop_policy import StopPolicy
from abcboard_worker.engine.execution.base import Completion, Executor
from abcboard_worker.engine.execution.runner import TaskRunner
from abcboard_worker.engine.execution.tasks import LoadTask, Task
from abcboard_worker.engine.messages import TaskResult
from abcboard_worker.engine.progress import REPORT_INTERVAL_S, ProgressTracker
from abcboard_worker.engine.sampling.batch import SimulationRange
from abcboard_worker.engine.sampling.durations import DurationMonitor
from abcboard_worker.engine.storage.failures import FailureRecorder
from abcboard_worker.engine.storage.journal import Journal

_BLOCKS_PER_BATCH = 8
_MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE = 32, 2048
_CACHED_BLOCK_ELEMENTS = 2**17  # a block's output of this size stays in cache
_MAX_BLOCK_ELEMENTS = 2**23
_MIN_STREAMED_TASK_SIZE = 4
_LOAD_DELAY_S = 0.2  # so that a single task starts before all other slots compete with it
# Tasks in flight for each slot, so that none idles while this process is busy. Those that wait in
# an asynchronous run make its proposals older.
_WINDOW_FACTORS = {"reproducible": 2, "asynchronous": 1.5}


class TimeLimitExceededError(Exception):
    """max_seconds passed before sampling began."""


class TaskScheduler:
    def __init__(
        self,
        executor: Executor,
        spec: ResolvedSpec,
        tracker: ProgressTracker,
        journal: Journal,
        failures: FailureRecorder,
    ) -> None:
        self._executor, self._runner = executor, TaskRunner(executor, spec)
        self._spec, self._policy = spec, StopPolicy.from_spec(spec)
        self._tracker, self.journal, self.failures = tracker, journal, failures
        self.stop_reason: StopReason | None = None
        """The rule that truncated a batch."""
        self.output_size = 0
        """The count of numbers in the largest output so far."""
        self.reads_fitted_values: list[bool] = []
        """Whether each model's outputs may depend on the data's fitted values."""
        self.is_batched: list[bool] = []
        self.deferred_check: Callable[[Callable[[Task], Any]], None] | None = None
        """The model check, if it is to run beside the first simulations. It takes a task runner."""
        self._loaded_count = 0
        self._durations = DurationMonitor(self._runner)
        self._ranges: dict[Task, SimulationRange] = {}

    @property
    def slot_count(self) -> int:
        return max(self._executor.get_slot_count(), 1)

    @property
    def has_room(self) -> bool:
        """Whether a task that is submitted now would start soon."""
        return self._runner.pending_count < _WINDOW_FACTORS[self._spec.scheduling] * self.slot_count

    def load_models(self, has_dataset: bool) -> Dataset:
        """Return the data once one slot has loaded the models. The others go on loading."""
        self._load_slots(self.slot_count if has_dataset else 1)
        while not (completions := self._wait_for_completions()):
            self._raise_if_out_of_time()
        result: tuple[Dataset, list[bool], list[bool]] = completions[0].outcome
        dataset, self.is_batched, self.reads_fitted_values = result
        if not has_dataset:
            self._executor.share_dataset(dataset)
        return dataset

    def _load_slots(self, count: int) -> None:
        while self._loaded_count < count:
            self._runner.submit(LoadTask())
            self._loaded_count += 1

    def run_task(self, task: Task) -> Any:
        """Run a task that is not part of a round."""
        (result,) = self.iterate_results(iter([task]))
        return result

    def iterate_results(self, tasks: Iterator[Task]) -> Iterator[Any]:
        """Yield results in any order. A task is taken from `tasks` once a slot is nearly free."""
        pending: set[Task] = set()
        started_at = time.monotonic()
        while True:
            for task in islice(tasks, max(2 * self.slot_count - len(pending), 0)):
                pending.add(task)
                self._runner.submit(task)
            if not pending:
                return
            if time.monotonic() - started_at > _LOAD_DELAY_S:
                self._load_slots(self.slot_count)  # those that a single task leaves idle
            self._raise_if_out_of_time()
            for task, result in self._wait_for_completions():
                if task in pending:
                    pending.remove(task)
                    yield result

    def get_block_size(self, model: int, batch_size: int) -> int:
        """Return the rows in each call of `model`, for a batch that has `batch_size` of its own."""
        if fixed_size := self.get_fixed_block_size(model):
            return fixed_size
        if not self.output_size:
            return _MIN_BLOCK_SIZE
        cached_size = max(_CACHED_BLOCK_ELEMENTS // self.output_size, 8 * _MIN_BLOCK_SIZE)
        size = max(-(-batch_size // _BLOCKS_PER_BATCH), _MIN_BLOCK_SIZE)
        size = min(size, cached_size, _MAX_BLOCK_SIZE, _MAX_BLOCK_ELEMENTS // self.output_size)
        return max(1, size)

    def get_fixed_block_size(self, model: int) -> int | None:
        size = self._spec.batch_size or self._tracker.committed.batch_size
        return 1 if not self.is_batched[model] else size if isinstance(size, int) else None

    def advance(
        self,
        ranges: Sequence[SimulationRange],
        timeout_s: float | None = None,
        may_stop: bool = True,
    ) -> list[TaskResult]:
        """Submit what the limits of `ranges` allow, and return the results that arrive.

        With `may_stop`, it sets `stop_reason` if max_seconds leaves simulations unfinished.
        """
        results = self.run_deferred_check(ranges) or self._submit_ranges(ranges)
        if not results and not all(each.is_settled for each in ranges):
            results = self._record_completions(self._wait_for_completions(timeout_s))
            if may_stop and self._is_out_of_time() and not all(each.is_settled for each in ranges):
                self.stop_reason = "max_seconds"
        return results

    def run_deferred_check(self, ranges: Sequence[SimulationRange] = ()) -> list[TaskResult]:
        """Run any deferred check, and return the results that `ranges` give meanwhile."""
        results: list[TaskResult] = []

        def run_beside_ranges(task: Task) -> Any:
            self._runner.submit(task)
            while True:
                self._raise_if_out_of_time()
                results.extend(self._submit_ranges(ranges))
                completions = self._wait_for_completions()
                results.extend(self._record_completions(completions))
                if task in (outcomes := dict(completions)):
                    return outcomes[task]

        if check := self.deferred_check:
            self.deferred_check = None
            check(run_beside_ranges if ranges else self.run_task)
        return results

    def _record_completions(self, completions: list[Completion]) -> list[TaskResult]:
        results = []
        for task, result in completions:
            if (part := self._ranges.pop(task, None)) is not None:
                self._record_result(part, result, is_replayed=False)
                results.append(result)
        self.journal.flush_if_due(self._tracker.elapsed_s)
        return results

    def _submit_ranges(self, ranges: Sequence[SimulationRange]) -> list[TaskResult]:
        """Return the journaled results that took the place of tasks."""
        replayed: list[TaskResult] = []
        remaining_count = sum(each.unsubmitted_count for each in ranges)
        for part in ranges:
            whole, reusable_end = part.task, part.reusable_end
            while part.unsubmitted_count:
                start, limit = part.cursor, part.cursor + part.unsubmitted_count
                result = self.journal.get_result(whole.t, start)
                if result is not None and result.stop <= min(limit, reusable_end):
                    self._record_result(part, result, is_replayed=True)
                    replayed.append(result)
                    part.cursor = result.stop
                    continue
                if replayed or not self.has_room:  # a replay may raise the limit
                    return replayed
                if not (size := self._get_task_size(part, remaining_count)):
                    return replayed
                stop = start + size
                stop = self.journal.find_next_start(whole.t, start, default=min(stop, limit))
                part.cursor = reusable_end if start < reusable_end < stop else stop
                remaining_count -= part.cursor - start
                self._ranges[task := whole.select_indices(start, part.cursor)] = part
                self._runner.submit(task)
        return replayed

    def _record_result(self, part: SimulationRange, result: TaskResult, is_replayed: bool) -> None:
        part.results[result.start] = result
        part.finished_count += result.stop - result.start
        self._tracker.unassigned.add_result(result)
        self._tracker.record_time(result, is_replayed)
        self._durations.record_result(part.task.model, result)
        self.failures.record_result(part.task, result)
        if not is_replayed and result.stop <= part.reusable_end:
            self.journal.append(part.task.t, result)

    def _get_task_size(self, part: SimulationRange, remaining_count: int) -> int:
        """Use whole blocks, and fewer toward a batch's end so that the slots finish together.

        Returns 0 where waiting for more results would give a larger task.
        """
        block_size = part.task.block_size
        if (seconds := self._durations.get_recent_s(part.task.model)) is None:
            return block_size
        (min_task_s, max_task_s), slot_count = self._executor.task_duration_s, self.slot_count
        idle_count = slot_count - self._runner.pending_count
        if part.is_streamed and seconds < min_task_s / _MIN_STREAMED_TASK_SIZE:
            # The window is short, so queuing or tapering would split it into ever smaller tasks.
            size = max(remaining_count / max(idle_count, 1), min_task_s / seconds)
            is_due = idle_count == slot_count or (idle_count > 0 and size <= remaining_count)
            return math.ceil(min(size, max_task_s / seconds)) if is_due else 0
        size = max(remaining_count / (2 * slot_count), min_task_s / seconds)
        size = min(size, max_task_s / seconds)
        if idle_count > 0:
            size = min(size, remaining_count / idle_count)
        return block_size * max(1, round(size / block_size))

    def _is_out_of_time(self) -> bool:
        tracker = self._tracker
        return self._policy.is_out_of_time(tracker.committed.walltime_s + tracker.elapsed_s)

    def _raise_if_out_of_time(self) -> None:
        if self._is_out_of_time():
            raise TimeLimitExceededError

    def _wait_for_completions(self, timeout_s: float | None = None) -> list[Completion]:
        tracker = self._tracker
        tracker.set_slot_count(self._executor.get_slot_count())
        tracker.wait_reason = self._executor.get_wait_reason()
        if self._spec.simulation_timeout_s is None:
            tracker.slow_simulation = self._durations.find_slow_simulation()
        self.failures.store_if_due()
        completions = self._runner.wait_for_results(0)  # starts the tasks before a report
        tracker.report_if_due()
        if completions or timeout_s == 0:
            return completions
        return self._runner.wait_for_results(timeout_s or REPORT_INTERVAL_S)
