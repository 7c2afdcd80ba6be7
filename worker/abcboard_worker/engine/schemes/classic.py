"""Classic ABC-SMC (Toni et al. 2009) with pyABC's defaults: a new population in each generation."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from abcboard_core.arrays import Floats, Ints
from abcboard_core.spec.priors import select_free_priors
from abcboard_core.spec.run import EpsilonSchedule, ResolvedSpec
from abcboard_worker.engine.messages import (
    AcceptanceCriteria,
    AcceptancePlan,
    EncodedOutput,
    ParticleBatch,
    Sample,
    SamplingPlan,
    State,
    WeightedPopulation,
)
from abcboard_worker.engine.schemes.base import CALIBRATION, Scheme
from abcboard_worker.engine.schemes.epsilon import compute_quantile_epsilon
from abcboard_worker.engine.schemes.reused_pool import ReusedPoolBuilder
from abcboard_worker.priors.joint import JointPrior
from abcboard_worker.proposals.transition import KernelTransition
from abcboard_worker.proposals.weights import normalize_log_weights

_MODEL_STAY_PROBABILITY = 0.7  # pyABC's default
# With more bounded parameters than this, nearly every proposal would leave the prior's support.
_MAX_UNIFORM_DIMENSION = 20
_MAX_DRAW_COUNT = 2**16


class ClassicScheme(Scheme):
    """Its state is the last population, or the calibration sample before generation 0."""

    def __init__(self, spec: ResolvedSpec) -> None:
        super().__init__(spec)
        self.priors = [
            JointPrior(priors, flat=len(select_free_priors(priors)) <= _MAX_UNIFORM_DIMENSION)
            for priors in spec.model_priors
        ]
        self._schedule = spec.epsilon or EpsilonSchedule(quantile=0.5)
        self._state: State = {}
        self._transitions: dict[int, KernelTransition] = {}
        self._model_probabilities = np.full(len(self.priors), 1 / len(self.priors))
        """Those of proposing each model in the current generation."""
        self._epsilon = np.inf
        self._draw_counts = np.zeros((2, len(self.priors)))
        """Each model's draws in the current generation: all, and those inside its prior."""
        self._reuse: ReusedPoolBuilder | None = None
        if spec.reuse:
            size, rng = spec.population_size, self._make_rng(0)
            self._reuse = ReusedPoolBuilder(self.priors[0], self._scaler, size, size, rng)

    @property
    def _is_adaptive(self) -> bool:
        return self._scaler is not None and self._scaler.is_adaptive

    def get_state(self) -> State:
        return self._state

    def set_state(self, state: State, read_outputs: Callable[[], list[EncodedOutput]]) -> None:
        self._state = state

    def needs_calibration(self) -> bool:
        needs_sample = self._scaler is not None or self._get_given_epsilon(0) is None
        return needs_sample and not (self._state or self._reuse)

    def plan_generation(self, t: int, simulation_count: int) -> SamplingPlan:
        if t == 0 and self._reuse:
            return self._reuse.plan
        state, population_size = self._state, self._spec.population_size
        proposal = partial(self._propose, t <= 0, self._make_rng(t))
        log_density = partial(self._compute_log_proposal, t <= 0)
        self._draw_counts[:] = 0
        if t == CALIBRATION:
            has_scaler = self._scaler is not None
            criteria = AcceptanceCriteria(np.inf, -np.inf, returns_features=has_scaler)
            return AcceptancePlan(proposal, log_density, criteria, population_size)
        given = self._get_given_epsilon(t)
        if given is None:
            epsilon = compute_quantile_epsilon(self._schedule, state["distances"], state["weights"])
        self._epsilon = epsilon if given is None else given
        if t > 0:
            self._fit_proposal()
        criteria = AcceptanceCriteria(
            self._epsilon, self._epsilon, state.get("scale"), self._is_adaptive
        )
        # Under quantile thresholds the rate rarely doubles from one generation to the next.
        rate = min(1, 1.5 * float(state["rate"])) if given is None and t >= 2 else 1
        return AcceptancePlan(proposal, log_density, criteria, population_size, rate)

    def update_population(self, t: int, sample: Sample) -> WeightedPopulation | None:
        if t == 0 and self._reuse:
            return self._start_from_reused(self._reuse, sample)
        particles = sample.particles
        if len(particles) < self._spec.population_size:
            return None
        log_weights = np.zeros(len(particles))
        for model in np.flatnonzero(self._model_probabilities).tolist() if t > 0 else ():
            prior, mask = self.priors[model], particles.models == model
            latent = particles.latent[mask, : prior.dimension]
            log_proposal = np.log(self._model_probabilities[model])
            log_proposal = log_proposal + self._transitions[model].compute_log_density(latent)
            log_weights[mask] = prior.compute_log_density(latent) - prior.log_mass - log_proposal
        # Every candidate is proposed equally often at first, so that an unlikely one survives.
        probabilities = np.array(self._spec.prior_probabilities)
        log_weights += np.log(probabilities / probabilities.max())[particles.models]
        weights = normalize_log_weights(log_weights)
        self._set_population(particles, weights, len(particles) / sample.simulation_count)
        features = particles.features if t == CALIBRATION else sample.unfiltered_features
        if self._scaler and features.size:
            # The next threshold is a quantile of these particles' distances under the new state.
            scale = self._state["scale"] = self._scaler.fit_state(features)
            self._state["distances"] = self._scaler.compute_distances(particles.features, scale)
        return WeightedPopulation(particles, weights, self._epsilon, sample.accepted_count)

    def _start_from_reused(
        self, reuse: ReusedPoolBuilder, sample: Sample
    ) -> WeightedPopulation | None:
        if population := reuse.update_population(sample):
            self._set_population(population.particles, population.weights, rate=1)
            if reuse.distance_state is not None:
                self._state["scale"] = reuse.distance_state
        return population

    def _set_population(self, particles: ParticleBatch, weights: Floats, rate: float) -> None:
        self._state = self._state | {
            "models": particles.models,
            "latent": particles.latent,
            "distances": particles.distances,
            "weights": weights,
            "rate": rate,
        }

    def _compute_log_proposal(self, from_prior: bool, model: int, latent: Floats) -> Floats:
        """Draws outside the prior are redrawn, so the kernel is divided by the fraction inside."""
        if from_prior:
            return self.priors[model].compute_log_density(latent) - self.priors[model].log_mass
        draw_count, inside_count = self._draw_counts[:, model]
        log_density = self._transitions[model].compute_log_density(latent)
        return log_density + math.log(draw_count / inside_count)

    def _get_given_epsilon(self, t: int) -> float | None:
        if self._schedule.thresholds:
            return self._schedule.thresholds[t]
        return self._schedule.initial if t == 0 else None

    def _fit_proposal(self) -> None:
        """Fit the transition of each model that has particles, and perturb the models' weights."""
        models, latent, weights = (self._state[key] for key in ("models", "latent", "weights"))
        model_count = len(self.priors)
        posterior = np.bincount(models, weights, model_count)
        for model in np.flatnonzero(posterior).tolist():
            mask = models == model
            self._transitions[model] = KernelTransition(
                latent[mask, : self.priors[model].dimension], weights[mask] / weights[mask].sum()
            )
        stay = _MODEL_STAY_PROBABILITY
        perturbed = stay * posterior + (1 - stay) * (1 - posterior) / max(model_count - 1, 1)
        perturbed = np.where(posterior > 0, perturbed, 0)
        self._model_probabilities = perturbed / perturbed.sum()

    def _propose(self, from_prior: bool, rng: np.random.Generator, n: int) -> tuple[Ints, Floats]:
        """A draw outside the prior is redrawn with its model, which scales all weights equally."""
        probabilities = self._model_probabilities
        width = max(prior.dimension for prior in self.priors)
        parts: list[tuple[Ints, Floats]] = []
        count, size = 0, n
        while count < n:
            models = rng.choice(len(probabilities), size, p=probabilities)
            latent, is_inside = np.zeros((size, width)), np.ones(size, dtype=bool)
            for model in np.flatnonzero(probabilities).tolist():
                prior, rows = self.priors[model], np.flatnonzero(models == model)
                sample = prior.sample_latent if from_prior else self._transitions[model].sample
                latent[rows, : prior.dimension] = points = sample(len(rows), rng)
                is_inside[rows] = from_prior or prior.is_in_support(points)
                self._draw_counts[:, model] += len(rows), is_inside[rows].sum()
            parts.append((models[is_inside], latent[is_inside]))
            count += len(parts[-1][0])
            size = min(int(1.1 * (n - count) * size / (is_inside.sum() + 1)) + 8, _MAX_DRAW_COUNT)
        models, latent = (np.concatenate(arrays)[:n] for arrays in zip(*parts, strict=True))
        return models, latent
