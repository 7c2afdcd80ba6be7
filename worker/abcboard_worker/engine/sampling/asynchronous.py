"""Asynchronous scheduling: a round starts as soon as the previous one is submitted.

Its proposal is fitted to whatever has finished, which affects only its efficiency. A population
comes from complete rounds alone, each weighted by its own proposal, so that fast simulations are
not favored.
"""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from abcboard_core.stop_policy import EarlyStopCondition
from abcboard_worker.engine.messages import RoundPlan, RoundSample, WeightedPopulation
from abcboard_worker.engine.sampling.assembler import MAX_BATCH_SIZE, BatchAssembler
from abcboard_worker.engine.sampling.batch import ProposalBatch, SimulationRange
from abcboard_worker.engine.schemes.asynchronous import AsynchronousScheme
from abcboard_worker.engine.storage import checkpoint
from abcboard_worker.engine.storage.history import HistoryWriter
from abcboard_worker.numerics import LatentDistribution


@dataclass
class _OpenRound:
    index: int
    plan: RoundPlan
    proposal: LatentDistribution
    batch: ProposalBatch

    @property
    def part(self) -> SimulationRange:
        return self.batch.ranges[0]

    @property
    def count(self) -> int:
        """The simulations that it has or will have."""
        return min(self.part.limit, self.part.end)

    def collect_finished(self) -> RoundSample:
        results = sorted(self.part.results.values(), key=lambda result: result.start)
        is_finished = np.zeros(len(self.batch.latent), bool)
        for result in results:
            is_finished[result.start : result.stop] = True
        particles = self.batch.build_particles(self.part, results)
        particles = replace(particles, indices=is_finished.cumsum()[particles.indices] - 1)
        return RoundSample(self.proposal, self.batch.latent[is_finished], particles)


class AsynchronousSampler:
    def __init__(
        self,
        assembler: BatchAssembler,
        scheme: AsynchronousScheme,
        writer: HistoryWriter,
        seed: int,
    ) -> None:
        self._assembler, self._scheme, self._writer, self._seed = assembler, scheme, writer, seed
        self._scheduler, self._tracker = assembler.scheduler, assembler.tracker
        self._rounds = deque[_OpenRound]()
        self._early_stop: EarlyStopCondition | None = None
        self.next_round = 0
        """The index of the first round that no population has taken."""

    def sample_population(self, t: int) -> WeightedPopulation | None:
        """Complete one round. Return None if it leaves generation `t` without a population."""
        scheduler, rounds = self._scheduler, self._rounds
        self._tracker.get_fraction = lambda: (
            rounds[0].part.finished_count / max(rounds[0].count, 1) if rounds else 1
        )
        if not rounds:
            self._early_stop = None
            self._open_round()
        while not (rounds[0].part.is_settled or scheduler.stop_reason):
            if not rounds[-1].part.unsubmitted_count and scheduler.has_room and self._can_open():
                self._open_round()
            self._advance()
        if len(rounds) > 1:
            self._advance(timeout_s=0, may_stop=False)
        return self._complete_round(t)

    def feed_slots(self) -> None:
        """Keep simulating while the scheme is busy, beyond the last round's size if need be."""
        if self._rounds and not self._scheduler.stop_reason:
            last = self._rounds[-1]
            limit = last.part.limit
            last.part.limit = last.plan.max_size if self._can_open() else limit
            self._advance(timeout_s=0, may_stop=False)
            last.part.limit = max(min(limit, last.part.limit), last.part.cursor)

    def _count_planned(self) -> int:
        return self._tracker.simulation_count + sum(each.count for each in self._rounds)

    def _has_met_min_epsilon(self) -> bool:
        return self._early_stop is not None and self._early_stop.required_count <= 0

    def _can_open(self) -> bool:
        committed = self._tracker.committed
        return not self._has_met_min_epsilon() and self._assembler.policy.allows_round(
            committed.simulations + self._count_planned(),
            len(committed.generations) + len(self._rounds),
        )

    def _advance(self, timeout_s: float | None = None, may_stop: bool = True) -> None:
        ranges = [each.part for each in self._rounds]
        for result in self._scheduler.advance(ranges, timeout_s, may_stop):
            if rule := self._early_stop:
                count = int((result.accepted.distances <= rule.epsilon).sum())
                self._early_stop = replace(rule, required_count=rule.required_count - count)
        if self._has_met_min_epsilon() and ranges[-1].cursor:
            ranges[-1].limit = ranges[-1].cursor

    def _open_round(self) -> None:
        assembler, tracker, rounds = self._assembler, self._tracker, self._rounds
        index = self.next_round + len(rounds)
        if (plan := checkpoint.read_round_plan(self._writer, index)) is None:
            finished = [each.collect_finished() for each in rounds]
            plan = self._scheme.plan_round(
                index, tracker.sampled_count + self._count_planned(), finished
            )
            size, max_size = min(plan.size, MAX_BATCH_SIZE), min(plan.max_size, MAX_BATCH_SIZE)
            plan = replace(plan, size=size, max_size=max_size)
            checkpoint.store_round_plan(self._writer, index, plan)
            if rounds and (last := rounds[-1]).part.limit > last.plan.size:
                grown_plan = replace(last.plan, size=last.part.limit)
                checkpoint.store_round_plan(self._writer, last.index, grown_plan)
            population_size = assembler.spec.population_size
            self._early_stop = assembler.policy.get_early_stop_condition(
                plan.retained_distances, population_size
            )
            if rounds and self._has_met_min_epsilon():
                return
        rng = np.random.default_rng([self._seed, index + 1, 5])
        proposal = assembler.priors[0].restrict(plan.proposal, rng)
        latent = proposal.sample(plan.max_size, rng)
        batch = assembler.open_batch(
            index,
            0,
            (np.zeros(len(latent), np.int64), latent),
            replace(plan.criteria, distance_state=self._scheme.distance_state),
            assembler.get_quotas(-sum(each.count for each in rounds)),
            tracker.committed.simulations + self._count_planned(),
        )
        batch.ranges[0].limit = plan.size
        rounds.append(_OpenRound(index, plan, proposal, batch))

    def _complete_round(self, t: int) -> WeightedPopulation | None:
        assembler, scheduler = self._assembler, self._scheduler
        head = self._rounds.popleft()
        assembler.store.begin_plan(head.index, 0)
        particles, count = assembler.close_batch(head.batch)
        proposal = head.proposal
        assembler.store.end_plan(lambda _, latent: proposal.approximate_log_density(latent))
        if count < head.plan.size and not scheduler.stop_reason:
            scheduler.stop_reason = "max_simulations" if count == head.part.end else "min_epsilon"
        assembler.raise_if_all_failed()
        self.next_round += 1
        if not count:
            return None
        is_last = bool(scheduler.stop_reason) or (
            assembler.policy.is_last_generation(self._tracker.get_totals())
        )
        sample = RoundSample(proposal, head.batch.latent[:count], particles)
        return self._scheme.complete_round(t, sample, is_last)
