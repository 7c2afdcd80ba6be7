"""Tries each model at the start of a run: its repeatability, its warm-up and its cost per row."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from abcboard_core.arrays import Floats
from abcboard_core.errors import RunError
from abcboard_core.problem import Problem
from abcboard_worker.engine.execution.base import ProcessFailure
from abcboard_worker.engine.execution.tasks import CheckResult, CheckTask, Task, TimingTask
from abcboard_worker.models import repeatability
from abcboard_worker.priors.joint import JointPrior
from abcboard_worker.priors.rejection import LatentConstraint

_MAX_ATTEMPT_COUNT = 8
_MAX_WARMUP_S = 30
_TIMED_ROW_COUNT = 6
_SLOW_FACTOR, _SLOW_MARGIN_S = 3, 0.02  # how much longer than one row the timed rows take if slow


class _TrialFailedError(Exception):
    """A repeated trial gave an error, a timeout or a crash that the spec rejects."""


@dataclass
class ModelCheck:
    problem: Problem
    max_simulations: float
    run_task: Callable[[Task], Any]
    simulation_count: int = 0
    is_unrepeatable: bool = False
    warmup_s: float = 0
    is_slow_per_row: bool = False
    """Whether a batched model gains little from getting several rows at once."""

    def check_model(
        self, model: int, is_batched: bool, constraint: LatentConstraint | None
    ) -> None:
        """Raises RunError if the model's noise would be replayed."""
        spec = self.problem.spec
        rng = np.random.default_rng([spec.seed, model, 2])
        prior = JointPrior(spec.model_priors[model])
        prior.constraint = constraint
        for attempt in range(_MAX_ATTEMPT_COUNT):
            values = prior.sample_parameters(repeatability.MAX_TRIAL_COUNT, rng)
            trial_count = int(min(len(values), (self.max_simulations - self.simulation_count) / 2))
            # A first call may have timed out because it compiles, so each attempt allows more.
            warmup_s = (spec.simulation_timeout_s or 0) * (2**attempt - 1)
            task = CheckTask(model, 0, values, repeatability.find_varying_trial, (trial_count,))
            if result := self._run_trials(task, min(warmup_s, _MAX_WARMUP_S)):
                break
        if not (result and result.calls):
            return
        (_, first_s), (_, second_s) = result.calls[:2]
        self.warmup_s = max(self.warmup_s, first_s - second_s)
        if (trial := result.value[0]) is not None:
            self.is_unrepeatable = True
            self._raise_if_replayed(model, values, trial)
        if is_batched and self.simulation_count + _TIMED_ROW_COUNT <= self.max_simulations:
            self._time_rows(model, values[0], second_s)

    def _run_trials(self, task: CheckTask, warmup_s: float) -> CheckResult | None:
        """Return None if a call failed in a way that the spec rejects."""
        timeout_s = self.problem.spec.simulation_timeout_s
        result: CheckResult | ProcessFailure = self.run_task(
            replace(task, timeout_s=timeout_s, warmup_s=warmup_s)
        )
        if isinstance(result, ProcessFailure):
            self.simulation_count += result.call.call_count
            return None
        self.simulation_count += len(result.calls)
        return None if result.value is None else result

    def _raise_if_replayed(self, model: int, values: Floats, trial: int) -> None:
        for _ in range(_MAX_ATTEMPT_COUNT):
            try:
                repeat = partial(self._repeat_in_new_process, model, values, trial)
                is_replayed = repeatability.detect_replay(repeat)
            except _TrialFailedError:
                continue
            if is_replayed:
                name = self.problem.models[model].name
                prefix = f"{name}: " if self.problem.spec.candidates else ""
                raise RunError(prefix + repeatability.REPLAY_MESSAGE)
            return

    def _repeat_in_new_process(
        self, model: int, values: Floats, trial: int, call_count: int
    ) -> Any:
        if self.simulation_count + call_count > self.max_simulations:
            raise RunError(
                "The model's noise does not follow the seed, and max_simulations leaves no room to "
                "test whether its processes would replay it. Draw the noise from rng, or raise "
                "max_simulations."
            )
        task = CheckTask(
            model,
            0,
            values,
            repeatability.repeat_trial,
            (trial, call_count),
            needs_new_process=True,
        )
        if result := self._run_trials(task, 2 * self.warmup_s):
            return result.value
        raise _TrialFailedError

    def _time_rows(self, model: int, row: Floats, single_s: float) -> None:
        """It runs whatever the spec's `batch_size`, so that the budget never depends on timing."""
        batch_size = self.problem.spec.batch_size
        # A model that compiles may do so again for each shape.
        slow_s = _SLOW_FACTOR * single_s + 2 * self.warmup_s + _SLOW_MARGIN_S
        task = TimingTask(
            model,
            0,
            np.tile(row, (_TIMED_ROW_COUNT, 1)),
            batch_size if isinstance(batch_size, int) else _TIMED_ROW_COUNT,
            timeout_s=max(slow_s, 1),
        )
        result = self.run_task(task)
        self.simulation_count += _TIMED_ROW_COUNT
        is_timed_out = isinstance(result, ProcessFailure) and result.exit_code is None
        self.is_slow_per_row |= is_timed_out or (isinstance(result, float) and result > slow_s)
