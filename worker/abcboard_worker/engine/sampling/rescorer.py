"""Scores stored simulations with the run's distance, in the executor's processes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from abcboard_core.simulations.rounds import RoundDraws, StoredRound
from abcboard_core.simulations.shards import select_blocks
from abcboard_worker.engine.execution.tasks import RescoringTask
from abcboard_worker.engine.messages import (
    AcceptedSimulations,
    ParticleBatch,
    ReusedRound,
    ReusePlan,
    Sample,
)
from abcboard_worker.engine.progress import ProgressTracker
from abcboard_worker.engine.sampling.scheduler import TaskScheduler, TimeLimitExceededError
from abcboard_worker.priors.joint import JointPrior
from abcboard_worker.priors.reweighting import convert_draws

_MAX_TASK_ELEMENTS, _MAX_TASK_ROWS = 2**17, 2048


class Rescorer:
    def __init__(
        self,
        rounds: tuple[StoredRound, ...],
        prior: JointPrior,
        scheduler: TaskScheduler,
        tracker: ProgressTracker,
    ) -> None:
        self._rounds, self._prior = rounds, prior
        self._scheduler, self._tracker = scheduler, tracker

    def sample(self, plan: ReusePlan) -> Sample:
        """The result does not depend on the order in which tasks finish."""
        rounds = tuple(self._select_rows(index, plan) for index in range(len(self._rounds)))
        latent = np.concatenate([each.latent for each in rounds])
        try:
            accepted = self._score_rounds(plan, rounds)
        except TimeLimitExceededError:
            self._scheduler.stop_reason = "max_seconds"
            accepted = AcceptedSimulations.concatenate([])
        indices, count = accepted.indices, len(accepted.indices)
        particles = ParticleBatch(
            indices,
            np.zeros(count, np.int64),
            latent[indices],
            accepted.distances,
            accepted.features,
            np.fromiter(accepted.outputs, object, count),
        )
        is_truncated = bool(self._scheduler.stop_reason)
        return Sample(particles[np.argsort(indices)], 0, count, is_truncated, reused_rounds=rounds)

    def _select_rows(self, index: int, plan: ReusePlan) -> ReusedRound:
        stored = self._rounds[index]
        is_selected = plan.rounds is None or index in plan.rounds
        eligible = np.delete(np.arange(stored.metadata.row_count), plan.excluded_rows)
        selected = np.sort(eligible[plan.rows if is_selected else slice(0)])
        draws = RoundDraws(*(column[selected] for column in stored.read_draws()))
        rows, latent, log_proposal = convert_draws(draws, stored.metadata.priors, self._prior)
        return ReusedRound(selected[rows], latent, log_proposal, len(selected))

    def _score_rounds(
        self, plan: ReusePlan, rounds: tuple[ReusedRound, ...]
    ) -> AcceptedSimulations:
        if plan.criteria is None:
            return AcceptedSimulations.concatenate([])
        criteria, parts = plan.criteria, list[AcceptedSimulations]()
        starts = np.cumsum([0, *(len(each.rows) for each in rounds)]).tolist()
        submitted_count = held_count = 0
        self._tracker.get_fraction = lambda: submitted_count / max(starts[-1], 1)

        def iterate_tasks() -> Iterator[RescoringTask]:
            nonlocal submitted_count
            # The last rounds tend to be the closest, so they lower the threshold soonest.
            for index in reversed(range(len(rounds))):
                stored, reused = self._rounds[index], rounds[index]
                size = max(block.layout.size for block in stored.metadata.blocks)
                step = min(max(_MAX_TASK_ELEMENTS // max(size, 1), 1), _MAX_TASK_ROWS)
                for start in range(0, len(reused.rows), step):
                    rows = reused.rows[start : start + step]
                    selection = list(select_blocks(stored.metadata.blocks, rows))
                    values = self._prior.to_parameters(reused.latent[start : start + step])
                    submitted_count += len(rows)
                    yield RescoringTask(
                        starts[index] + start, values, stored.path.parent, selection, criteria
                    )

        for result in self._scheduler.iterate_results(iterate_tasks()):
            self._tracker.record_time(result)
            parts.append(result.accepted)
            held_count += len(result.accepted.indices)
            if plan.closest_count and held_count > 1.25 * plan.closest_count:
                parts = [_select_closest(parts, plan.closest_count)]
                held_count = min(len(parts[0].indices), plan.closest_count)
                criteria = replace(criteria, threshold=float(parts[0].distances.max()))
        return _select_closest(parts, plan.closest_count)


def _select_closest(parts: list[AcceptedSimulations], count: int | None) -> AcceptedSimulations:
    """Keep the `count` smallest distances, and all that tie with the largest of them."""
    accepted = AcceptedSimulations.concatenate(parts)
    distances = accepted.distances
    if count is None or len(distances) <= count:
        return accepted
    rows = np.flatnonzero(distances <= np.partition(distances, count - 1)[count - 1])
    outputs = [accepted.outputs[row] for row in rows.tolist()]
    return AcceptedSimulations(
        accepted.indices[rows], distances[rows], accepted.features[rows], outputs
    )
