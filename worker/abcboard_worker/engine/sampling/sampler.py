"""Samples one plan at a time, so that the result follows from the seed alone."""

import math
from collections import deque
from dataclasses import replace

import numpy as np

from abcboard_core.arrays import Floats, Ints
from abcboard_core.stop_policy import EarlyStopCondition
from abcboard_worker.engine.messages import (
    AcceptanceCriteria,
    AcceptancePlan,
    BatchPlan,
    OutputQuota,
    ParticleBatch,
    Proposal,
    Sample,
    TaskResult,
)
from abcboard_worker.engine.progress import SimulationCounts
from abcboard_worker.engine.sampling.acceptance_window import OVERSHOOT_FRACTION, AcceptanceWindow
from abcboard_worker.engine.sampling.assembler import (
    MAX_BATCH_SIZE,
    MAX_INITIAL_FAILURES,
    BatchAssembler,
)
from abcboard_worker.engine.sampling.batch import ProposalBatch, shift_indices

_STOP_CHECKS_PER_BATCH = 4


def compute_batch_size(plan: AcceptancePlan, accepted_count: int, simulation_count: int) -> int:
    """Size the next batch so that a generation overshoots its target by about 1% on average."""
    missing_count = plan.accepted_count - accepted_count
    if not simulation_count:
        return math.ceil(missing_count / plan.expected_rate)
    standard_error = math.sqrt(missing_count * (1 + missing_count / (accepted_count + 1)))
    target_count = max(missing_count - standard_error, missing_count / 2)
    target_count = target_count + OVERSHOOT_FRACTION * plan.accepted_count + 1
    size = math.ceil(target_count * simulation_count / (accepted_count + 0.5))
    return max(missing_count, min(size, 4 * simulation_count))


class _AcceptedParticles:
    """Accumulates the result of an acceptance plan."""

    def __init__(self, plan: AcceptancePlan) -> None:
        self._plan, self._parts = plan, list[ParticleBatch]()
        self.count = self.simulation_count = 0
        self.finished_count = 0
        """The accepted so far, including those of unfinished batches."""
        self.unfiltered_features: Floats = np.empty((0, 0))

    def count_result(self, result: TaskResult) -> Ints:
        """Return the indices that `result` accepts."""
        accepted = result.accepted
        indices = accepted.indices[accepted.distances <= self._plan.criteria.threshold]
        self.finished_count += len(indices)
        return indices

    def add_batch(self, particles: ParticleBatch, simulation_count: int) -> None:
        criteria = self._plan.criteria
        if criteria.returns_features and not len(self.unfiltered_features):
            self.unfiltered_features = particles.features
        self._parts.append(particles[particles.distances <= criteria.threshold])
        self.count += len(self._parts[-1])
        self.simulation_count += simulation_count

    def build_sample(self, is_truncated: bool) -> Sample:
        particles = ParticleBatch.concatenate(self._parts)[: self._plan.accepted_count]
        features = self.unfiltered_features
        return Sample(particles, self.simulation_count, self.count, is_truncated, features)


class Sampler:
    """Accepts in the order of proposal. The order of completion would favor fast simulations."""

    def __init__(self, assembler: BatchAssembler) -> None:
        self._assembler, self._policy = assembler, assembler.policy
        self._scheduler, self._tracker = assembler.scheduler, assembler.tracker

    def sample(self, plan: AcceptancePlan | BatchPlan) -> Sample:
        tracker, scheduler = self._tracker, self._scheduler
        self._assembler.store.begin_plan(tracker.t, tracker.simulation_count)
        if isinstance(plan, BatchPlan):
            sample = self._sample_next_batch(plan)
        else:
            sample = self._sample_until_accepted(plan)
        if scheduler.stop_reason:  # these overtook a simulation that the time limit cut off
            tracker.unassigned = SimulationCounts()
        self._assembler.store.end_plan(plan.log_density)
        return sample

    def _sample_next_batch(self, plan: BatchPlan) -> Sample:
        tracker, policy = self._tracker, self._policy
        budget = policy.get_remaining_simulations(tracker.committed.simulations)
        tracker.get_fraction = lambda: (
            (tracker.simulation_count + tracker.unassigned.simulations)
            / max(min(plan.generation_size, budget), 1)
        )
        size = min(plan.generation_size - tracker.simulation_count, MAX_BATCH_SIZE)
        population_size = self._assembler.spec.population_size
        early_stop = policy.get_early_stop_condition(plan.retained_distances, population_size)
        batch = self._open_batch(plan.proposal, size, plan.criteria, tracker.simulation_count)
        if early_stop:
            self._simulate_until_min_epsilon(batch, early_stop)
        else:
            while not (batch.is_settled or self._scheduler.stop_reason):
                self._scheduler.advance(batch.ranges)
        particles, count = self._close_batch(batch)
        return Sample(particles, count, len(particles), bool(self._scheduler.stop_reason))

    def _simulate_until_min_epsilon(self, batch: ProposalBatch, rule: EarlyStopCondition) -> None:
        """Check `rule` at a few indices. Pass one early if it cannot be met there."""
        (part,), scheduler, within_count = batch.ranges, self._scheduler, 0
        block_size, part.limit = part.task.block_size, batch.start
        step = block_size * -(-len(batch.models) // (block_size * _STOP_CHECKS_PER_BATCH))
        while not scheduler.stop_reason:
            while part.limit < batch.stop and (
                within_count + min(part.limit, part.end) - batch.start - part.finished_count
                < rule.required_count
            ):
                part.limit = min(part.limit + step, batch.stop)
            if part.is_settled:
                if part.limit < batch.stop and part.limit <= part.end:
                    scheduler.stop_reason = "min_epsilon"
                return
            for result in scheduler.advance(batch.ranges):
                within_count += int((result.accepted.distances <= rule.epsilon).sum())

    def _sample_until_accepted(self, plan: AcceptancePlan) -> Sample:
        scheduler, accepted = self._scheduler, _AcceptedParticles(plan)
        self._tracker.get_fraction = lambda: accepted.finished_count / plan.accepted_count
        if all(scheduler.get_fixed_block_size(m) == 1 for m in range(len(scheduler.is_batched))):
            self._stream_simulations(plan, accepted)
        else:
            self._simulate_whole_batches(plan, accepted)
        return accepted.build_sample(bool(scheduler.stop_reason))

    def _simulate_whole_batches(self, plan: AcceptancePlan, accepted: _AcceptedParticles) -> None:
        """For a model whose calls take several rows."""
        scheduler = self._scheduler
        while accepted.count < plan.accepted_count and not scheduler.stop_reason:
            size = compute_batch_size(plan, accepted.count, accepted.simulation_count)
            size, criteria = self._limit_batch(
                plan, size, accepted.simulation_count, bool(len(accepted.unfiltered_features))
            )
            batch = self._open_batch(plan.proposal, size, criteria, self._tracker.simulation_count)
            while not (batch.is_settled or scheduler.stop_reason):
                for result in scheduler.advance(batch.ranges):
                    accepted.count_result(result)
            accepted.add_batch(*self._close_batch(batch))

    def _stream_simulations(self, plan: AcceptancePlan, accepted: _AcceptedParticles) -> None:
        """Start each simulation as soon as it is certain to be part of the generation."""
        scheduler, batches = self._scheduler, deque[ProposalBatch]()
        first_index, drawn_count = self._tracker.simulation_count, 0
        window = AcceptanceWindow(plan.accepted_count)
        # The quotas of overlapping batches must not depend on which of them have finished.
        quotas = self._assembler.get_quotas(first_index)
        while True:
            limit = window.compute_limit()
            for batch in batches:
                batch.set_streaming_limit(first_index + limit)
            ranges = [part for batch in batches for part in batch.ranges]
            has_budget = all(part.end == part.task.stop for part in ranges)
            has_backlog = sum(part.unsubmitted_count for part in ranges) >= MAX_BATCH_SIZE
            if limit > drawn_count and has_budget and not (has_backlog or scheduler.stop_reason):
                size = max(plan.accepted_count - drawn_count, drawn_count // 2)
                size = size if drawn_count else compute_batch_size(plan, 0, 0)
                size, criteria = self._limit_batch(plan, size, drawn_count, bool(drawn_count))
                if not drawn_count:
                    scheduler.journal.discard_format_1(first_index + size)
                start = first_index + drawn_count
                batches.append(self._open_batch(plan.proposal, size, criteria, start, quotas))
                window.extend(size)
                drawn_count += size
            elif not batches:
                return
            elif not (batches[0].is_settled or scheduler.stop_reason):
                for result in scheduler.advance(ranges):
                    batch = next(each for each in batches if result.start < each.stop)
                    indices = batch.find_proposal_indices(result) - first_index
                    accepted_rows = accepted.count_result(result) - result.start
                    window.record_result(indices, indices[accepted_rows])
            else:
                particles, count = self._close_batch(head := batches.popleft())
                accepted.add_batch(particles, count)
                if count < len(head.models):
                    return
                window.drop_finished(count)

    def _limit_batch(
        self, plan: AcceptancePlan, size: int, drawn_count: int, has_features: bool
    ) -> tuple[int, AcceptanceCriteria]:
        is_first_batch = not self._tracker.sampled_count + drawn_count
        size = min(size, MAX_INITIAL_FAILURES if is_first_batch else MAX_BATCH_SIZE)
        # An adaptive distance is fitted to rejected simulations as well.
        if plan.criteria.returns_features and not has_features:
            return min(size, plan.accepted_count), replace(plan.criteria, threshold=np.inf)
        return size, plan.criteria

    def _open_batch(
        self,
        proposal: Proposal,
        size: int,
        criteria: AcceptanceCriteria,
        start: int,
        quotas: list[OutputQuota | None] | None = None,
    ) -> ProposalBatch:
        assembler, tracker = self._assembler, self._tracker
        quotas, used_count = quotas or assembler.get_quotas(start), tracker.committed.simulations
        return assembler.open_batch(
            tracker.t, start, proposal(size), criteria, quotas, used_count + start
        )

    def _close_batch(self, batch: ProposalBatch) -> tuple[ParticleBatch, int]:
        """Return the accepted, and how many leading proposals count."""
        particles, count = self._assembler.close_batch(batch)
        if any(part.end < min(part.limit, part.task.stop) for part in batch.ranges):
            self._scheduler.stop_reason = self._scheduler.stop_reason or "max_simulations"
        self._assembler.raise_if_all_failed()
        return shift_indices(particles, batch.start), count
