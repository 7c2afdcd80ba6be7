"""Proposals that were drawn together, on their way through the scheduler."""

from dataclasses import dataclass, field, replace

import numpy as np

from abcboard_core.arrays import Floats, Ints
from abcboard_worker.engine.execution.tasks import SimulationTask
from abcboard_worker.engine.messages import AcceptedSimulations, ParticleBatch, TaskResult


@dataclass(eq=False)
class SimulationRange:
    """Consecutive simulations of one model. The scheduler submits them up to `limit`."""

    task: SimulationTask
    """All of them as one task, which the scheduler splits."""
    proposal_rows: Ints
    """Their rows in the batch."""
    end: int
    """The index at which they or the budget end."""
    limit: int
    cursor: int
    """The first index that is not submitted."""
    is_streamed: bool = False
    """Whether each result raises `limit` a little."""
    finished_count: int = 0
    results: dict[int, TaskResult] = field(default_factory=dict)

    @property
    def reusable_end(self) -> int:
        """A block that the budget truncates differs from a longer run's, so it is not journaled."""
        is_truncated = self.end < self.task.stop
        return self.end - is_truncated * ((self.end - self.task.start) % self.task.block_size)

    @property
    def unsubmitted_count(self) -> int:
        return max(min(self.limit, self.end) - self.cursor, 0)

    @property
    def is_settled(self) -> bool:
        """Whether all simulations up to the limit have finished."""
        return not self.unsubmitted_count and self.task.start + self.finished_count == self.cursor

    def list_leading_results(self) -> list[TaskResult]:
        """List the results before the first gap. Using later ones would favor fast simulations."""
        results, index = [], self.task.start
        while index in self.results:
            results.append(self.results[index])
            index = results[-1].stop
        return results


@dataclass(eq=False)
class ProposalBatch:
    """Its simulations are indexed by model first, so that each model has one range."""

    start: int
    models: Ints
    latent: Floats
    ranges: list[SimulationRange]

    @property
    def stop(self) -> int:
        return self.start + len(self.models)

    @property
    def is_settled(self) -> bool:
        return all(each.is_settled for each in self.ranges)

    def set_streaming_limit(self, proposal_index: int) -> None:
        """Limit the ranges to the proposals before `proposal_index`."""
        for part in self.ranges:
            count = int(part.proposal_rows.searchsorted(proposal_index - self.start))
            part.limit, part.is_streamed = part.task.start + count, True

    def find_proposal_indices(self, result: TaskResult) -> Ints:
        """Return the index in the order of proposal of each simulation of `result`."""
        part = next(each for each in self.ranges if result.start < each.task.stop)
        offset = part.task.start
        return self.start + part.proposal_rows[result.start - offset : result.stop - offset]

    def build_particles(self, part: SimulationRange, results: list[TaskResult]) -> ParticleBatch:
        """Join the accepted of `results` with their proposals, and index them by row."""
        accepted = AcceptedSimulations.concatenate([result.accepted for result in results])
        rows = part.proposal_rows[accepted.indices - part.task.start]
        outputs = np.fromiter(accepted.outputs, object, len(accepted.outputs))
        return ParticleBatch(
            rows,
            self.models[rows],
            self.latent[rows],
            accepted.distances,
            accepted.features,
            outputs,
        )


def shift_indices(particles: ParticleBatch, offset: int) -> ParticleBatch:
    return replace(particles, indices=particles.indices + offset)
