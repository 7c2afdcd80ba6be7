"""The state that one process keeps between its tasks."""

import secrets
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from abcboard_core.errors import RunError
from abcboard_core.problem import Problem
from abcboard_worker.distances.base import BatchDistance
from abcboard_worker.distances.registry import build_distance
from abcboard_worker.models.simulator import Simulator

RangeRecorder = Callable[[int, int], None]


def _ignore_range(start: int, stop: int) -> None:
    pass


class WorkerContext:
    """One process's models and distances. They load with its first task, which reports errors."""

    def __init__(
        self,
        problem: Problem,
        temporary_directory: Path,
        record_call: RangeRecorder = _ignore_range,
        record_scoring: RangeRecorder = _ignore_range,
    ) -> None:
        """The recorders receive the simulation indices of each model call and each distance."""
        self.problem, self._directory = problem, temporary_directory
        self.record_call, self.record_scoring = record_call, record_scoring
        self.rejects_errors = problem.spec.on_error == "reject"
        self.shard_token = secrets.token_hex(8)
        """Names the shards that this process alone appends to."""

    @cached_property
    def models(self) -> list[tuple[Simulator, BatchDistance]]:
        spec, dataset = self.problem.spec, self.problem.dataset
        models = []
        for source, priors in zip(self.problem.models, spec.model_priors, strict=True):
            simulator = Simulator(source, priors, dataset, self._directory)
            simulator.on_call = self.record_call
            simulator.bisects_failures = not self.rejects_errors
            dataset = simulator.dataset
            models.append((simulator, build_distance(spec.distance, simulator, spec.seed)))
            if len(models) > 1 and not models[0][1].is_equivalent(models[-1][1]):
                name = "distance" if spec.distance.kind == "custom" else "summary"
                raise RunError(
                    f"{source.name} has another {name}() than {self.problem.models[0].name}, so "
                    f"their distances cannot be compared. Give each candidate the same {name}()."
                )
        return models
