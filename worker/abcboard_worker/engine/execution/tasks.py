"""The tasks that an executor runs. They simulate, compute distances and return the accepted."""

import sys
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from time import perf_counter
from typing import Any, Self

import numpy as np

from abcboard_core.arrays import Floats, Ints
from abcboard_core.blobs import encode_arrays
from abcboard_core.dataset import Dataset
from abcboard_core.errors import AbcboardError, RunError
from abcboard_core.simulations.shards import OutputBlock, OutputLayout, read_rows
from abcboard_worker.distances.base import BatchDistance
from abcboard_worker.engine.execution.context import WorkerContext
from abcboard_worker.engine.execution.output_writer import OutputWriter
from abcboard_worker.engine.messages import (
    AcceptanceCriteria,
    AcceptedSimulations,
    OutputQuota,
    TaskResult,
)
from abcboard_worker.models.outputs import Batch
from abcboard_worker.models.repeatability import CHECK_GENERATION
from abcboard_worker.summaries.features import FeatureLayout


@dataclass(frozen=True, eq=False, kw_only=True)
class Task(ABC):
    """A picklable unit of work, whose result depends on the task and the problem alone."""

    timeout_s: float | None = None
    """The limit on each model call."""
    warmup_s: float = 0
    """What a process's first model call may take beyond `timeout_s`."""
    needs_new_process: bool = False

    @abstractmethod
    def run(self, context: WorkerContext) -> Any: ...

    def make_portable(self) -> Self:
        """Return an equivalent task that uses no file of this machine."""
        return self


def run_task(task: Task, context: WorkerContext) -> Any:
    """Return the result of `task`, or the exception that it raised."""
    try:
        return task.run(context)
    except (AbcboardError, OSError) as error:
        return error
    except Exception:
        return RunError(f"Internal error in a simulation process:\n{traceback.format_exc()}")
    finally:
        context.record_scoring(0, 0)
        sys.stdout.flush()  # a simulation process is killed at the end, with what it has buffered


@dataclass(frozen=True, eq=False)
class LoadTask(Task):
    def run(self, context: WorkerContext) -> tuple[Dataset, list[bool], list[bool]]:
        """Return the data, and whether each model is batched and may read the fitted values."""
        simulators = [simulator for simulator, _ in context.models]
        is_batched = [simulator.is_batched for simulator in simulators]
        return simulators[0].dataset, is_batched, [each.reads_fitted_values for each in simulators]


@dataclass(frozen=True, eq=False)
class LayoutTask(Task):
    def run(self, context: WorkerContext) -> FeatureLayout | None:
        return context.models[0][1].layout


@dataclass(frozen=True, eq=False)
class FunctionTask(Task):
    """Calls a function that needs no model."""

    function: Callable[[], Any]

    def run(self, context: WorkerContext) -> Any:
        return self.function()


@dataclass(frozen=True, eq=False)
class ModelTask(Task):
    """A task that calls one model."""

    model: int
    start: int
    """The simulation index of the first row of `values`."""
    values: Floats
    """(B, k) values of the free parameters."""


@dataclass(frozen=True)
class CheckResult:
    value: Any
    """None if a call raised an exception that the spec rejects."""
    calls: list[tuple[int, float]]
    """The trial and the duration of each call."""


@dataclass(frozen=True, eq=False)
class CheckTask(ModelTask):
    """Calls a function of `repeatability`, with one trial per row of `values`."""

    check: Callable[..., Any]
    arguments: tuple[int, ...]

    def run(self, context: WorkerContext) -> CheckResult:
        simulator, _ = context.models[self.model]
        calls = []

        def run_trial(trial: int) -> Floats:
            started_at = perf_counter()
            try:
                return simulator.run_trial(self.values, context.problem.spec.seed, trial)
            finally:
                calls.append((trial, perf_counter() - started_at))

        try:
            return CheckResult(self.check(run_trial, *self.arguments), calls)
        except RunError:
            if not context.rejects_errors:
                raise
            return CheckResult(None, calls)


@dataclass(frozen=True, eq=False)
class TimingTask(ModelTask):
    """Returns the seconds that a batched model takes for `values`, or 0 if it raises."""

    block_size: int

    def run(self, context: WorkerContext) -> float:
        simulator, _ = context.models[self.model]
        key, started_at = (context.problem.spec.seed, CHECK_GENERATION, self.start), perf_counter()
        try:
            list(simulator.iterate_batches(self.values, key, self.block_size))
        except RunError:
            return 0
        return perf_counter() - started_at


@dataclass(frozen=True, eq=False)
class SimulationTask(ModelTask):
    """Consecutive simulations of round `t`."""

    t: int
    block_size: int
    """The number of rows in each call of a batched model."""
    criteria: AcceptanceCriteria
    quota: OutputQuota | None = None

    @property
    def stop(self) -> int:
        return self.start + len(self.values)

    def select_indices(self, start: int, stop: int) -> Self:
        return replace(
            self, start=start, values=self.values[start - self.start : stop - self.start]
        )

    def make_portable(self) -> Self:
        return replace(self, quota=self.quota and replace(self.quota, directory=None))

    def run(self, context: WorkerContext) -> TaskResult:
        writer = OutputWriter(self.quota, f"{self.t}_{context.shard_token}")
        _, distance = context.models[self.model]
        parts, start, model_s, checkpoint = [], self.start, 0.0, perf_counter()
        started_at = checkpoint
        for batch in self._iterate_outputs(context):
            if isinstance(batch, RunError):
                writer.append_failure(start, "error")
                model_s += perf_counter() - checkpoint
                parts.append(TaskResult.from_failure(start, "error", str(batch)))
            else:
                context.record_scoring(start, start + len(batch))
                writer.append_batch(start, batch)  # first, since a distance may modify the outputs
                model_s += perf_counter() - checkpoint
                parts.append(_score_batch(context, distance, batch, self.criteria, start))
            start, checkpoint = parts[-1].stop, perf_counter()
        return replace(
            TaskResult.concatenate(parts),
            model_s=model_s,
            distance_s=checkpoint - started_at - model_s,
            blocks=writer.blocks,
            unstored_outputs=writer.unstored_outputs,
        )

    def _iterate_outputs(self, context: WorkerContext) -> Iterator[Batch | RunError]:
        """Yield batches, and the error of each simulation that is rejected for one."""
        simulator, _ = context.models[self.model]
        start = self.start
        while start < self.stop:
            values, key = self.values[start - self.start :], (context.problem.stream_seed, self.t)
            try:
                for batch in simulator.iterate_batches(values, (*key, start), self.block_size):
                    start += len(batch)
                    yield batch
            except RunError as error:
                if not context.rejects_errors:
                    raise
                stop = min(start + self.block_size, self.stop)
                if stop - start == 1:
                    yield error
                else:
                    block = replace(self.select_indices(start, stop), block_size=1)
                    yield from block._iterate_outputs(context)
                start = stop


@dataclass(frozen=True, eq=False)
class RescoringTask(Task):
    """Scores stored outputs, which it indexes consecutively from `start`."""

    start: int
    values: Floats
    """(B, k) values of the free parameters."""
    directory: Path
    selection: list[tuple[OutputBlock, Ints]]
    criteria: AcceptanceCriteria
    outputs: list[tuple[OutputLayout, Floats]] | None = None
    """The content of `selection`, where the task runs on another machine."""

    def make_portable(self) -> Self:
        return replace(self, outputs=list(read_rows(self.directory, self.selection)), selection=[])

    def run(self, context: WorkerContext) -> TaskResult:
        simulator, distance = context.models[0]
        parts, count, started_at = [], 0, perf_counter()
        for layout, rows in self.outputs or read_rows(self.directory, self.selection):
            if not layout.failure:
                values, start = self.values[count : count + len(rows)], self.start + count
                batch = simulator.restore_batch(layout, rows, values)
                parts.append(_score_batch(context, distance, batch, self.criteria, start).accepted)
            count += len(rows)
        accepted, distance_s = AcceptedSimulations.concatenate(parts), perf_counter() - started_at
        return TaskResult(self.start, self.start + count, accepted, distance_s=distance_s)


def _score_batch(
    context: WorkerContext,
    distance: BatchDistance,
    batch: Batch,
    criteria: AcceptanceCriteria,
    start: int,
) -> TaskResult:
    """Return the simulations of `batch` that meet `criteria`, and those that failed."""
    try:
        with np.errstate(all="ignore"):
            distances, features = distance.evaluate_batch(
                batch, criteria.threshold, criteria.distance_state
            )
    except RunError as error:  # summary() or distance() raised, or the shape is wrong
        if not context.rejects_errors:
            raise
        if len(batch) == 1:
            return TaskResult.from_failure(start, "error", str(error))
        return TaskResult.concatenate(
            [
                _score_batch(context, distance, batch.slice_rows(i, i + 1), criteria, start + i)
                for i in range(len(batch))
            ]
        )
    rows = np.flatnonzero((distances <= criteria.threshold) & (distances < np.inf))
    has_output = distances <= criteria.output_threshold
    outputs = [encode_arrays(batch[row]) if has_output[row] else {} for row in rows.tolist()]
    features = features if criteria.returns_features else features[:, :0]
    failed = start + np.flatnonzero(np.isnan(distances))
    return TaskResult(
        start,
        start + len(batch),
        AcceptedSimulations(start + rows, distances[rows], features[rows], outputs),
        {"non_finite" if batch.size else "empty": failed} if len(failed) else {},
        empty_count=0 if batch.size else len(batch),
        output_size=batch.size,
    )
