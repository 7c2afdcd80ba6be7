"""Builds the first population of an ABC scheme from stored simulations."""

import numpy as np

from abcboard_core.arrays import Floats, Ints
from abcboard_core.errors import RunError
from abcboard_core.weighted import compute_ess, resample_indices
from abcboard_worker.distances.scaling import MadScaler
from abcboard_worker.engine.messages import (
    AcceptanceCriteria,
    AcceptancePlan,
    ReusePlan,
    Sample,
    SamplingPlan,
    WeightedPopulation,
)
from abcboard_worker.engine.schemes.particle_pool import ParticlePool
from abcboard_worker.engine.schemes.steps import PlanSequence, Steps
from abcboard_worker.priors.joint import JointPrior
from abcboard_worker.proposals.weights import normalize_log_weights


class ReusedPoolBuilder:
    """Pools the closest stored simulations, with each stored round as a round of the pool.

    Alternate `plan` and `update_population`, as for a scheme's generation 0.
    """

    pool: ParticlePool
    round_sizes: Ints

    def __init__(
        self,
        prior: JointPrior,
        scaler: MadScaler | None,
        population_size: int,
        pool_size: int,
        rng: np.random.Generator,
    ) -> None:
        self._prior, self._scaler, self._rng = prior, scaler, rng
        self._population_size, self._pool_size = population_size, pool_size
        self.distance_state: Floats | None = None
        self._steps = PlanSequence(self._build_pool())

    @property
    def plan(self) -> SamplingPlan:
        return self._steps.plan

    def update_population(self, sample: Sample) -> WeightedPopulation | None:
        """Take the result of `plan`. Return the population once there is no further plan."""
        if sample.is_truncated and isinstance(self.plan, ReusePlan):
            return None
        if not self._steps.send(sample):
            return None
        size, pool = self._population_size, self.pool
        weights = pool.compute_weights(size, self.round_sizes)
        own_count = int((pool.rounds[:size] >= self._stored_round_count).sum())
        return WeightedPopulation(
            pool.particles[:size], weights, pool.get_threshold(size), own_count
        )

    def _build_pool(self) -> Steps[None]:
        if self._scaler:
            yield from self._fit_distance_state(self._scaler)
        criteria = AcceptanceCriteria(np.inf, np.inf, self.distance_state)
        sample = yield ReusePlan(criteria, closest_count=self._pool_size)
        rounds, particles = sample.reused_rounds, sample.particles
        self._stored_round_count = len(rounds)
        self.round_sizes = np.array([each.draw_count for each in rounds])
        round_indices = np.repeat(np.arange(len(rounds)), [len(each.latent) for each in rounds])
        log_proposal = np.concatenate([each.log_proposal for each in rounds])
        self.pool = ParticlePool(
            particles,
            round_indices[particles.indices],
            self._prior.compute_log_density(particles.latent) - log_proposal[particles.indices],
            self._rng.random(len(particles)),
        )
        if len(particles) < self._population_size:
            yield from self._add_prior_round(criteria)
        self.pool = self.pool.select_closest(self._pool_size)

    def _fit_distance_state(self, scaler: MadScaler) -> Steps[None]:
        """Fit the scale to the round that best represents the prior, resampled to the prior."""
        rows = slice(self._pool_size)
        rounds = (yield ReusePlan(None, rows)).reused_rounds
        log_weights = [self._prior.compute_log_density(r.latent) - r.log_proposal for r in rounds]
        sizes = [compute_ess(normalize_log_weights(w)) if len(w) else 0 for w in log_weights]
        best = int(np.argmax(sizes))
        criteria = AcceptanceCriteria(np.inf, -np.inf, returns_features=True)
        particles = (yield ReusePlan(criteria, rows, rounds=(best,))).particles
        if not len(particles):
            raise RunError(
                "No stored simulation is inside the prior and has a finite distance, so the "
                "distance's scale cannot be fitted. Run without reuse."
            )
        weights = normalize_log_weights(log_weights[best][particles.indices])
        features = particles.features[resample_indices(weights, len(weights))]
        self.distance_state = scaler.fit_state(features)

    def _add_prior_round(self, criteria: AcceptanceCriteria) -> Steps[None]:
        """Fill the pool with new simulations from the prior."""
        stored_count = len(self.pool.particles)
        sample = yield AcceptancePlan(
            lambda n: (np.zeros(n, np.int64), self._prior.sample_latent(n, self._rng)),
            lambda model, latent: self._prior.compute_log_density(latent) - self._prior.log_mass,
            criteria,
            self._pool_size - stored_count,
        )
        particles, count = sample.particles, len(sample.particles)
        if stored_count + count < self._population_size:
            raise RunError(
                f"Only {stored_count:,} stored simulations are inside the prior and have a finite "
                f"distance, and the stop rules allow {count:,} more, but population_size is "
                f"{self._population_size:,}. Lower population_size, or raise max_simulations."
            )
        rounds = np.full(count, len(self.round_sizes))
        self.round_sizes = np.append(self.round_sizes, particles.indices[-1] + 1)
        self.pool = self.pool.merge(
            ParticlePool(
                particles, rounds, np.full(count, self._prior.log_mass), self._rng.random(count)
            )
        )
