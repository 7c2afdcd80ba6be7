"""The pooled scheme: the population is the closest of all simulations so far."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from abcboard_core.arrays import Floats, Ints
from abcboard_core.spec.run import ResolvedSpec
from abcboard_worker.engine.messages import (
    AcceptanceCriteria,
    AcceptancePlan,
    BatchPlan,
    EncodedOutput,
    ParticleBatch,
    RoundPlan,
    RoundSample,
    Sample,
    SamplingPlan,
    State,
    WeightedPopulation,
)
from abcboard_worker.engine.schemes.asynchronous import AsynchronousScheme
from abcboard_worker.engine.schemes.base import Scheme
from abcboard_worker.engine.schemes.particle_pool import ParticlePool
from abcboard_worker.engine.schemes.reused_pool import ReusedPoolBuilder
from abcboard_worker.numerics import LatentDistribution
from abcboard_worker.priors.joint import JointPrior
from abcboard_worker.proposals.fitting import add_defensive_components, fit_proposal
from abcboard_worker.proposals.mixture import GaussianMixture

_POOL_SIZE_FACTOR, _MIN_FIT_SIZE = 2, 100  # the pool holds two populations, to fit proposals to
_ROUND_GROWTH = 0.25  # a round's size, as a fraction of all simulations before it
# The elite is the closest quarter of the population. It gets _MAX_ELITE_WEIGHT of the proposal
# while at least _FULL_ELITE_RATE of a round's simulations enter the population.
_ELITE_FRACTION, _MAX_ELITE_WEIGHT, _FULL_ELITE_RATE = 0.25, 0.8, 0.08
_MIN_ELITE_WEIGHT = 0.2
_MIXTURE_FIELDS = ("weights", "means", "factors")


@dataclass
class _Round:
    t: int
    index: int
    """Its position among the pool's rounds, where reused ones come first."""
    proposal: LatentDistribution
    rng: np.random.Generator
    size: int = 0
    """The planned number of simulations; 0 in the first round, which fills the pool instead."""
    simulation_count: int = 0

    def propose(self, n: int) -> tuple[Ints, Floats]:
        return np.zeros(n, np.int64), self.proposal.sample(n, self.rng)

    def compute_log_density(self, model: int, latent: Floats) -> Floats:
        return self.proposal.approximate_log_density(latent)


class PooledScheme(Scheme, AsynchronousScheme):
    """Each generation is one round of importance sampling."""

    def __init__(self, spec: ResolvedSpec) -> None:
        super().__init__(spec)
        self._prior = JointPrior(spec.model_priors[0])
        self.priors = [self._prior]
        self._pool_size = max(_POOL_SIZE_FACTOR * spec.population_size, _MIN_FIT_SIZE)
        self._previous_proposals = GaussianMixture.standard_normal(self._prior.dimension)
        """The prior and the main components of each proposal so far, with equal weights."""
        self._round_sizes: Ints = np.empty(0, np.int64)
        self._distance_state: Floats | None = None
        self._round: _Round | None = None
        self._pool: ParticlePool
        self._reuse: ReusedPoolBuilder | None = None
        if spec.reuse:
            self._reuse = ReusedPoolBuilder(
                self._prior, self._scaler, spec.population_size, self._pool_size, self._make_rng(0)
            )

    def suggest_proposal(self, proposal: GaussianMixture) -> None:
        prior = GaussianMixture.standard_normal(self._prior.dimension)
        self._previous_proposals = GaussianMixture.combine((0.2, prior), (0.8, proposal))

    def get_state(self) -> State:
        pool = self._pool
        return {
            "latent": pool.particles.latent,
            "distances": pool.particles.distances,
            "rounds": pool.rounds,
            "log_ratios": pool.log_ratios,
            "keys": pool.tie_breakers,
            "round_sizes": self._round_sizes,
            **{
                f"mixture_{name}": getattr(self._previous_proposals, name)
                for name in _MIXTURE_FIELDS
            },
        } | ({} if self._distance_state is None else {"scale": self._distance_state})

    def set_state(self, state: State, read_outputs: Callable[[], list[EncodedOutput]]) -> None:
        self._round_sizes, self._distance_state = state["round_sizes"], state.get("scale")
        self._previous_proposals = GaussianMixture(
            *(state[f"mixture_{name}"] for name in _MIXTURE_FIELDS)
        )
        count = len(state["rounds"])
        # Only the population needs outputs, since a particle that has left it never returns.
        stored = read_outputs()
        outputs = np.fromiter(stored + [{}] * (count - len(stored)), object, count)
        zeros, features = np.zeros(count, np.int64), np.empty((count, 0))
        particles = ParticleBatch(
            zeros, zeros, state["latent"], state["distances"], features, outputs
        )
        self._pool = ParticlePool(particles, state["rounds"], state["log_ratios"], state["keys"])

    def plan_generation(self, t: int, simulation_count: int) -> SamplingPlan:
        population_size = self._spec.population_size
        if t == 0 and self._reuse:
            return self._reuse.plan
        if t == 0:
            rng = self._make_rng(t)
            self._round = _Round(t, 0, self._prior.restrict(self._previous_proposals, rng), rng)
            criteria = AcceptanceCriteria(np.inf, np.inf, returns_features=bool(self._scaler))
            return AcceptancePlan(
                self._round.propose, self._round.compute_log_density, criteria, self._pool_size
            )
        if self._round is None or self._round.t != t:
            rng = self._make_rng(t)
            if self._reuse:
                simulation_count = int(self._round_sizes.sum())
            size = self._get_round_size(simulation_count)
            proposal = self._update_proposal(t, self._pool, self._round_sizes, rng)
            self._round = _Round(
                t, len(self._round_sizes), self._prior.restrict(proposal, rng), rng, size
            )
        pool = self._pool
        criteria = AcceptanceCriteria(
            pool.get_threshold(self._pool_size),
            pool.get_threshold(population_size),
            self._distance_state,
        )
        current = self._round
        return BatchPlan(
            current.propose,
            current.compute_log_density,
            criteria,
            current.size,
            pool.particles.distances,
        )

    def update_population(self, t: int, sample: Sample) -> WeightedPopulation | None:
        if t == 0 and (reuse := self._reuse):
            if population := reuse.update_population(sample):
                self._pool, self._round_sizes = reuse.pool, reuse.round_sizes
                self._distance_state = reuse.distance_state
            return population
        current, particles = self._round, sample.particles
        assert current is not None
        if t == 0:
            if not len(particles):
                return None
            current.simulation_count = int(particles.indices[-1]) + 1
            particles, self._distance_state = self._scale_distances(particles, None)
            self._pool = self._create_pool(particles, current)
        else:
            current.simulation_count += sample.simulation_count
            self._pool = self._pool.merge(self._create_pool(particles, current))
        self._pool = self._pool.select_closest(self._pool_size)
        is_complete = current.simulation_count >= current.size or sample.is_truncated
        has_population = len(self._pool.particles) >= self._spec.population_size
        if not (is_complete and current.simulation_count and has_population):
            return None
        self._round_sizes = np.append(self._round_sizes, current.simulation_count)
        return self._create_population()

    @property
    def distance_state(self) -> Floats | None:
        return self._distance_state

    def plan_round(
        self, index: int, simulation_count: int, finished: list[RoundSample]
    ) -> RoundPlan:
        if self._reuse:
            simulation_count = int(self._round_sizes.sum())
        size = self._get_round_size(simulation_count) if index else self._pool_size
        is_unscaled = self._scaler is not None and self._distance_state is None
        proposal, criteria = self._previous_proposals, AcceptanceCriteria(np.inf, np.inf)
        retained_distances, rng = np.empty(0), self._make_rng(index)
        pool, round_sizes, _ = self._add_rounds(finished, rng)
        if pool is not None and len(pool.particles) >= _MIN_FIT_SIZE:
            proposal = self._update_proposal(index, pool, round_sizes, rng)
            if not is_unscaled:
                thresholds = map(pool.get_threshold, (self._pool_size, self._spec.population_size))
                criteria = AcceptanceCriteria(next(thresholds), next(thresholds))
                retained_distances = pool.particles.distances
        criteria = replace(criteria, returns_features=is_unscaled)
        return RoundPlan(proposal, size, size, criteria, retained_distances)

    def complete_round(
        self, t: int, sample: RoundSample, is_last: bool
    ) -> WeightedPopulation | None:
        rng = np.random.default_rng([self._spec.seed, len(self._round_sizes), 6])
        pool, self._round_sizes, self._distance_state = self._add_rounds([sample], rng)
        assert pool is not None
        self._pool = pool
        has_population = len(pool.particles) >= self._spec.population_size
        return self._create_population() if has_population else None

    def _add_rounds(
        self, samples: list[RoundSample], rng: np.random.Generator
    ) -> tuple[ParticlePool | None, Ints, Floats | None]:
        """Return the pool, the round sizes and the distance's state that `samples` would give."""
        pool = self._pool if len(self._round_sizes) else None
        sizes, state = self._round_sizes, self._distance_state
        for sample in samples:
            particles, state = self._scale_distances(sample.particles, state)
            addition = self._create_pool(particles, _Round(0, len(sizes), sample.proposal, rng))
            pool = (pool.merge(addition) if pool else addition).select_closest(self._pool_size)
            sizes = np.append(sizes, max(len(sample.latent), 1))
        return pool, sizes, state

    def _get_round_size(self, simulation_count: int) -> int:
        return max(self._spec.population_size, math.ceil(_ROUND_GROWTH * simulation_count))

    def _create_population(self) -> WeightedPopulation:
        pool, size = self._pool, self._spec.population_size
        return WeightedPopulation(
            pool.particles[:size],
            pool.compute_weights(size, self._round_sizes),
            pool.get_threshold(size),
            accepted_count=int((pool.rounds[:size] == len(self._round_sizes) - 1).sum()),
        )

    def _scale_distances(
        self, particles: ParticleBatch, state: Floats | None
    ) -> tuple[ParticleBatch, Floats | None]:
        """Convert any features to distances. A missing `state` is fitted to them first."""
        if self._scaler is None or not particles.features.size:
            return particles, state
        state = self._scaler.fit_state(particles.features) if state is None else state
        distances = self._scaler.compute_distances(particles.features, state)
        return replace(particles, distances=distances, features=particles.features[:, :0]), state

    def _create_pool(self, particles: ParticleBatch, current: _Round) -> ParticlePool:
        latent, count = particles.latent, len(particles)
        log_ratios = self._prior.compute_log_density(latent) - current.proposal.compute_log_density(
            latent
        )
        rounds = np.full(count, current.index)
        return ParticlePool(particles, rounds, log_ratios, current.rng.random(count))

    def _update_proposal(
        self, t: int, pool: ParticlePool, round_sizes: Ints, rng: np.random.Generator
    ) -> GaussianMixture:
        """Return the proposal of round `t`, and add its main components to the previous ones."""
        main_proposal = self._fit_main_proposal(pool, round_sizes, rng)
        proposal = add_defensive_components(main_proposal, self._previous_proposals)
        pruned = main_proposal.prune_components(main_proposal.weights.max() / 8)
        self._previous_proposals = GaussianMixture.combine(
            (t / (t + 1), self._previous_proposals), (1 / (t + 1), pruned)
        )
        return proposal

    def _fit_main_proposal(
        self, pool: ParticlePool, round_sizes: Ints, rng: np.random.Generator
    ) -> GaussianMixture:
        """While the acceptance rate is high, the elite predicts the next population best."""

        def fit_closest(count: int) -> GaussianMixture:
            points = pool.particles.latent[:count]
            weights = pool.compute_weights(len(points), round_sizes)
            return fit_proposal(points, weights, self._prior.compute_log_density(points), rng)

        size, pool_fit = self._spec.population_size, fit_closest(self._pool_size)
        last = len(round_sizes) - 1
        while last and round_sizes[last] < size / 4 and self._spec.scheduling == "asynchronous":
            last -= 1  # too little of that round has finished to give a rate
        rate = (pool.rounds[:size] == last).sum() / round_sizes[last]
        elite_weight = _MAX_ELITE_WEIGHT * min(1, rate / _FULL_ELITE_RATE)
        elite_count = max(int(_ELITE_FRACTION * size), _MIN_FIT_SIZE, 6 * self._prior.dimension**2)
        if elite_weight < _MIN_ELITE_WEIGHT or elite_count >= self._pool_size:
            return pool_fit
        elite_fit = fit_closest(elite_count)
        return GaussianMixture.combine((1 - elite_weight, pool_fit), (elite_weight, elite_fit))
