"""Applies a spec's `simulation_timeout_s` and `on_error` to the simulations of a job."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from abcboard_core.arrays import Floats
from abcboard_core.dataset import Dataset
from abcboard_core.errors import RunError
from abcboard_core.problem import Problem
from abcboard_core.simulations.shards import OutputLayout
from abcboard_worker.engine.execution.base import ProcessFailure
from abcboard_worker.engine.execution.context import WorkerContext
from abcboard_worker.engine.execution.local import LocalExecutor
from abcboard_worker.engine.execution.runner import TaskRunner
from abcboard_worker.engine.execution.tasks import ModelTask
from abcboard_worker.models.outputs import Batch
from abcboard_worker.models.seeding import SeedKey
from abcboard_worker.models.simulator import Simulator

_UNKNOWN_WARMUP_S = 10


def create_simulator(
    problem: Problem,
    model: int,
    dataset: Dataset | None,
    temporary_directory: Path,
    warmup_s: float = _UNKNOWN_WARMUP_S,
) -> Simulator:
    """Load a model. `warmup_s` is that of the run, if there is one."""
    spec = problem.spec
    arguments = (problem.models[model], spec.model_priors[model], dataset, temporary_directory)
    if spec.simulation_timeout_s is None and spec.on_error == "fail":
        return Simulator(*arguments)
    simulator = _GuardedSimulator(*arguments)
    simulator.start_executor(problem, model, warmup_s)
    return simulator


@dataclass(frozen=True, eq=False)
class _OutputTask(ModelTask):
    """Calls the simulator that its process inherited when it was forked."""

    simulator_id: int
    key: SeedKey
    block_size: int

    def run(self, context: WorkerContext) -> list[Batch] | None:
        simulator = _GuardedSimulator.instances[self.simulator_id]
        simulator.on_call = context.record_call
        try:
            return list(
                Simulator.iterate_batches(simulator, self.values, self.key, self.block_size)
            )
        except RunError:
            if not context.rejects_errors:
                raise
            return None


class _GuardedSimulator(Simulator):
    """Calls the model in a child process. A rejected simulation gives NaN."""

    instances: ClassVar[dict[int, Simulator]] = {}

    def start_executor(self, problem: Problem, model: int, warmup_s: float) -> None:
        self.instances[id(self)] = self
        self.bisects_failures = problem.spec.on_error == "fail"
        self._spec, self._model, self._warmup_s = problem.spec, model, warmup_s
        self._runner = TaskRunner(LocalExecutor(1), problem.spec)
        self._runner.executor.start(problem)

    def iterate_batches(self, values: Floats, key: SeedKey, block: int) -> Iterator[Batch]:
        seed, t, start = key
        task = _OutputTask(
            self._model,
            start,
            values,
            id(self),
            key,
            block,
            timeout_s=self._spec.simulation_timeout_s,
            warmup_s=2 * self._warmup_s,
        )
        self._runner.submit(task)
        while not (completions := self._runner.wait_for_results(1)):
            pass
        outcome: list[Batch] | ProcessFailure | None = completions[0].outcome
        if isinstance(outcome, list):
            yield from outcome
        elif len(values) > 1:
            for row in range(len(values)):
                yield from self.iterate_batches(values[row : row + 1], (seed, t, start + row), 1)
        else:
            fitted = self.dataset.fitted
            arrays = {name: np.full((1, *each.shape), np.nan) for name, each in fitted.items()}
            layout = OutputLayout((), (), "", False, "error")
            yield Batch(arrays, self.dataset, [], self._name_columns(values), layout)
