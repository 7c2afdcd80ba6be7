"""Turns an executor's completions into results, so that one bad simulation costs only itself."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from abcboard_core.errors import RunError
from abcboard_core.run_statistics import AbortCause
from abcboard_core.spec.priors import select_free_priors
from abcboard_core.spec.run import ResolvedSpec
from abcboard_worker.engine.execution.base import Completion, Executor, ProcessFailure
from abcboard_worker.engine.execution.output_writer import OutputWriter
from abcboard_worker.engine.execution.tasks import (
    FunctionTask,
    ModelTask,
    SimulationTask,
    Task,
    TimingTask,
)
from abcboard_worker.engine.messages import TaskResult
from abcboard_worker.models.simulator import format_parameters
from abcboard_worker.process_utils import EXTERNAL_SIGNALS, SimulationError, describe_exit

_MAX_KILL_COUNT = 3  # a simulation that is killed this often, in new processes too, is a crash
_RESUBMITTED = object()


@dataclass(eq=False)
class _Submission:
    """A submitted task, which failures may have split into several."""

    task: Task
    results: list[TaskResult] = field(default_factory=list)
    kill_counts: Counter[range] = field(default_factory=Counter)
    """By the first index of the interrupted call."""
    lost_s: float = 0


class TaskRunner:
    """Completes each task once. A ModelTask other than a simulation may give a ProcessFailure."""

    def __init__(self, executor: Executor, spec: ResolvedSpec) -> None:
        self.executor, self._spec = executor, spec
        self._submissions: dict[Task, _Submission] = {}

    @property
    def pending_count(self) -> int:
        return len(self._submissions)

    def submit(self, task: Task) -> None:
        self._submit_part(task, _Submission(task))

    def cancel(self) -> None:
        self._submissions.clear()
        self.executor.cancel()

    def wait_for_results(self, timeout_s: float) -> list[Completion]:
        """Raises a task's exception, or RunError for a crash that the spec does not reject."""
        completions = []
        for task, outcome in self.executor.wait_for_completions(timeout_s):
            submission = self._submissions.pop(task)
            if isinstance(outcome, BaseException):
                is_simulation = isinstance(task, ModelTask) and type(outcome) is RunError
                raise SimulationError(str(outcome)) if is_simulation else outcome
            if isinstance(outcome, ProcessFailure):
                outcome = self._handle_failure(task, outcome, submission)
                if outcome is _RESUBMITTED:
                    continue
            if isinstance(whole := submission.task, SimulationTask) and submission.lost_s:
                submission.results.append(outcome)
                if sum(each.stop - each.start for each in submission.results) < len(whole.values):
                    continue
                outcome = TaskResult.concatenate(sorted(submission.results, key=lambda r: r.start))
                outcome = replace(outcome, model_s=outcome.model_s + submission.lost_s)
            completions.append(Completion(submission.task, outcome))
        return completions

    def format_call(self, task: Task, indices: range) -> str:
        """Give the parameter values of the simulations `indices` of `task`."""
        if not (isinstance(task, ModelTask) and indices):
            return ""
        names = select_free_priors(self._spec.model_priors[task.model])
        values = task.values[indices.start - task.start : indices.stop - task.start]
        return format_parameters(dict(zip(names, values.T, strict=True)))

    def _submit_part(self, task: Task, submission: _Submission) -> None:
        self._submissions[task] = submission
        self.executor.submit(task)

    def _handle_failure(self, task: Task, failure: ProcessFailure, submission: _Submission) -> Any:
        """Submit again what the process lost, and return the outcome of what is left."""
        indices, exit_code = failure.call.indices, failure.exit_code
        submission.lost_s += max(failure.call.elapsed_s, 1e-9)
        # A signal from outside, as for lack of memory, may have nothing to do with this simulation.
        is_killed = exit_code is not None and -exit_code in EXTERNAL_SIGNALS
        submission.kill_counts[indices[:1]] += is_killed
        is_retried = is_killed and submission.kill_counts[indices[:1]] < _MAX_KILL_COUNT
        message = self._describe_failure(task, failure)
        is_rejected = exit_code is None or self._spec.on_error == "reject"
        is_rejected |= isinstance(task, TimingTask)
        if not (is_retried or (is_rejected and indices)):
            error_type = SimulationError if indices else RunError
            raise error_type(message + " It may have run out of memory." * is_killed)
        if not (isinstance(task, SimulationTask) and indices):
            if not is_retried:
                return failure
            self._submit_part(replace(task, needs_new_process=True), submission)
            return _RESUBMITTED
        task = replace(task, needs_new_process=False)
        for start, stop in ((task.start, indices.start), (indices.stop, task.stop)):
            if start < stop:
                self._submit_part(task.select_indices(start, stop), submission)
        if is_retried:
            part = task.select_indices(indices.start, indices.stop)
            self._submit_part(replace(part, needs_new_process=True), submission)
        elif len(indices) > 1:
            for index in indices:
                self._submit_part(task.select_indices(index, index + 1), submission)
        else:
            cause: AbortCause = "timeout" if exit_code is None else "crash"
            writer = OutputWriter(task.quota)
            writer.append_failure(indices.start, cause)
            result = TaskResult.from_failure(indices.start, cause, message)
            return replace(result, blocks=writer.blocks)
        return _RESUBMITTED

    def _describe_failure(self, task: Task, failure: ProcessFailure) -> str:
        parameters = self.format_call(task, failure.call.indices)
        context = f", given {parameters}" if parameters else ""
        if failure.exit_code is None:
            return f"The model{context}{',' * bool(context)} ran for over {task.timeout_s:g} s."
        subject = "A training process" if isinstance(task, FunctionTask) else "The model's process"
        return f"{subject} {describe_exit(failure.exit_code)}{context}."
