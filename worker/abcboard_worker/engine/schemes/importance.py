"""The importance scheme: under a noise model, each simulation is weighted by its likelihood."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from abcboard_core.arrays import Floats, Ints
from abcboard_core.errors import RunError
from abcboard_core.evidence import Evidence
from abcboard_core.spec.run import ResolvedSpec
from abcboard_core.weighted import compute_ess
from abcboard_worker.engine.messages import (
    AcceptanceCriteria,
    BatchPlan,
    EncodedOutput,
    ParticleBatch,
    ReusePlan,
    Sample,
    SamplingPlan,
    State,
    WeightedPopulation,
)
from abcboard_worker.engine.schemes.base import Scheme
from abcboard_worker.engine.schemes.state import flatten_state, restore_state
from abcboard_worker.engine.schemes.steps import PlanSequence, Steps
from abcboard_worker.priors.joint import JointPrior
from abcboard_worker.priors.rejection import RestrictedDistribution
from abcboard_worker.proposals import annealing
from abcboard_worker.proposals.mixture import GaussianMixture
from abcboard_worker.proposals.tempering import fit_points
from abcboard_worker.proposals.weighted_pool import RoundDraws, WeightedPool, compute_log_prior
from abcboard_worker.proposals.weights import (
    estimate_tail_index,
    normalize_log_weights,
    thin_weights,
)

_LIKELIHOODS_ONLY = AcceptanceCriteria(np.inf, -np.inf)
# A generation's and a round's size, as fractions of all simulations before them.
_GENERATION_GROWTH, _SEARCH_ROUND_GROWTH, _ROUND_GROWTH = 0.25, 0.03, 0.08
_MIN_POOL_SIZE, _MAX_ROUND_SIZE = 20_000, 2**16
_MIN_EXACT_ESS = 25  # below this, a generation holds a tempered posterior
_MIN_RELATIVE_WEIGHT = 0.05  # lighter particles are resampled, relative to 1 / ESS
_MAX_IMPOSSIBLE_COUNT = 100_000


@dataclass
class _ModelState:
    pool: WeightedPool
    exponent: float = 0
    """That of the likelihood in the search."""

    def get_round_size(self) -> int:
        growth = _ROUND_GROWTH if self.exponent == 1 else _SEARCH_ROUND_GROWTH
        base_size = annealing.get_round_size(self.pool.points.latent.shape[1])
        size = max(base_size, math.ceil(growth * self.pool.simulation_count))
        return size if self.pool.rounds else 3 * base_size


class ImportanceScheme(Scheme):
    """A generation is several rounds, and its epsilon is a temperature, which ends at 1.

    The rounds do not depend on the budget, so an extended run equals one with the larger budget.
    """

    def __init__(self, spec: ResolvedSpec) -> None:
        super().__init__(spec)
        self.priors = [JointPrior(priors) for priors in spec.model_priors]
        self._models = [
            _ModelState(WeightedPool.create_empty(prior.dimension)) for prior in self.priors
        ]
        self._pool_size = max(
            2 * spec.population_size, 2 * int(spec.stop.min_ess or 0), _MIN_POOL_SIZE
        )
        self._generation: PlanSequence[WeightedPopulation | None] | None = None

    def get_state(self) -> State:
        return flatten_state(self._models, "models")

    def set_state(self, state: State, read_outputs: Callable[[], list[EncodedOutput]]) -> None:
        self._models = restore_state(list[_ModelState], state, "models")

    def plan_generation(self, t: int, simulation_count: int) -> SamplingPlan:
        if self._generation is None:
            self._generation = PlanSequence(self._run_generation(t))
        return self._generation.plan

    def update_population(self, t: int, sample: Sample) -> WeightedPopulation | None:
        assert self._generation is not None
        if not self._generation.send(sample):
            return None
        population, self._generation = self._generation.result, None
        return population

    def _run_generation(self, t: int) -> Steps[WeightedPopulation | None]:
        rng = self._make_rng(t)
        if t == 0 and self._spec.reuse:
            sample = yield ReusePlan(_LIKELIHOODS_ONLY)
            if sample.is_truncated:
                return None
            self._add_reused_rounds(sample, rng)
            if len(self._models[0].pool.points):
                return self._create_population(rng)
        size = _GENERATION_GROWTH * sum(model.pool.simulation_count for model in self._models)
        count, is_truncated, has_points = 0, False, False
        while not (is_truncated or (count >= size and has_points)):
            sample = yield from self._run_round(count, rng)
            count, is_truncated = count + sample.simulation_count, sample.is_truncated
            has_points = any(len(model.pool.points) for model in self._models)
            if not has_points and (count >= _MAX_IMPOSSIBLE_COUNT or (is_truncated and count)):
                raise RunError(
                    f"None of {count:,} simulations has a positive likelihood. Either the model "
                    "fails, or its outputs cannot produce the data, as a Poisson mean of 0 cannot "
                    "produce a count of 1. Check the model, the priors and the noise model."
                )
        is_complete = all(model.pool.rounds for model in self._models)
        return self._create_population(rng) if count and is_complete else None

    def _run_round(self, start: int, rng: np.random.Generator) -> Steps[Sample]:
        """Simulate one round of each model, from the generation's simulation index `start`."""
        mixtures = [
            annealing.fit_next_proposal(model.pool, float(model.exponent), rng)
            for model in self._models
        ]
        proposals = [
            prior.restrict(mixture, rng)
            for prior, mixture in zip(self.priors, mixtures, strict=True)
        ]
        sizes = np.array([model.get_round_size() for model in self._models])
        drawn_models: list[Ints] = [np.empty(0, np.int64)]

        def propose(n: int) -> tuple[Ints, Floats]:
            models = rng.choice(len(sizes), n, p=sizes / sizes.sum())
            latent = np.zeros((n, max(prior.dimension for prior in self.priors)))
            for index, prior in enumerate(self.priors):
                rows = np.flatnonzero(models == index)
                latent[rows, : prior.dimension] = proposals[index].sample(len(rows), rng)
            drawn_models.append(models)
            return models, latent

        sample = yield BatchPlan(
            propose,
            lambda model, latent: proposals[model].compute_log_density(latent),
            _LIKELIHOODS_ONLY,
            start + min(int(sizes.sum()), _MAX_ROUND_SIZE),
            np.empty(0),
        )
        models = np.concatenate(drawn_models)[: sample.simulation_count]
        for index, (model, proposal) in enumerate(zip(self._models, proposals, strict=True)):
            if not (size := int((models == index).sum())):
                continue
            particles = sample.particles[sample.particles.models == index]
            latent = particles.latent[:, : self.priors[index].dimension]
            log_ratios = compute_log_prior(latent) - proposal.compute_log_density(latent)
            log_mass = proposal.log_mass if isinstance(proposal, RestrictedDistribution) else 0.0
            draws = RoundDraws(
                mixtures[index], log_mass, size, latent, -particles.distances, log_ratios
            )
            model.pool = model.pool.add_round(draws, model.exponent, self._pool_size, rng)
            model.exponent = annealing.advance_exponent(model.pool, float(model.exponent))
        return sample

    def _add_reused_rounds(self, sample: Sample, rng: np.random.Generator) -> None:
        """A stored proposal is known only at its own draws, so a fit to those stands in for it."""
        (model,), particles, start = self._models, sample.particles, 0
        for each in sample.reused_rounds:
            stop, dimension = start + len(each.latent), each.latent.shape[1]
            selected = particles[(start <= particles.indices) & (particles.indices < stop)]
            log_ratios = (
                compute_log_prior(selected.latent) - each.log_proposal[selected.indices - start]
            )
            start = stop
            if len(each.latent) < annealing.get_fit_ess(dimension):
                continue
            fitted = fit_points(each.latent, np.ones(len(each.latent)), rng)
            proposal = GaussianMixture.combine((0.9, fitted), (0.1, fitted.scale_covariances(4)))
            log_mass = math.log(each.draw_count / len(each.latent))
            draws = RoundDraws(
                proposal,
                log_mass,
                each.draw_count,
                selected.latent,
                -selected.distances,
                log_ratios,
            )
            model.pool = model.pool.add_round(draws, model.exponent, self._pool_size, rng)
            model.exponent = annealing.advance_exponent(model.pool, 0, limits_step=False)

    def _create_population(self, rng: np.random.Generator) -> WeightedPopulation:
        estimates = [
            _estimate_posterior(model, prior)
            for model, prior in zip(self._models, self.priors, strict=True)
        ]
        evidence = [each for each, _, _ in estimates]
        log_evidences = [-np.inf if e.log_evidence is None else e.log_evidence for e in evidence]
        probabilities = normalize_log_weights(
            log_evidences + np.log(self._spec.prior_probabilities)
        )
        width = max(prior.dimension for prior in self.priors)
        max_count = max(self._spec.population_size // len(self.priors), 1)
        parts, all_weights, temperature = [], [], 1.0
        for index in np.flatnonzero(probabilities > 1e-280).tolist():
            points, (_, weights, exponent) = self._models[index].pool.points, estimates[index]
            min_weight = _MIN_RELATIVE_WEIGHT / compute_ess(weights)
            rows, weights = thin_weights(weights, max_count, rng, min_weight)
            count, latent = len(rows), points.latent[rows]
            parts.append(
                ParticleBatch(
                    rows,
                    np.full(count, index),
                    np.pad(latent, ((0, 0), (0, width - latent.shape[1]))),
                    -points.log_likelihoods[rows],
                    np.empty((count, 0)),
                    np.fromiter(({} for _ in range(count)), object, count),
                )
            )
            all_weights.append(probabilities[index] * weights / weights.sum())
            temperature = max(temperature, 1 / exponent)
        return WeightedPopulation(
            ParticleBatch.concatenate(parts),
            np.concatenate(all_weights),
            temperature,
            None,
            evidence=evidence,
        )


def _estimate_posterior(model: _ModelState, prior: JointPrior) -> tuple[Evidence, Floats, float]:
    """Return the evidence, the points' weights, and the likelihood's exponent in those weights."""
    pool, is_searching = model.pool, bool(model.exponent < 1)
    if not len(pool.points):
        return Evidence(is_searching=True), np.empty(0), 1
    weights, log_evidence, error = pool.compute_exact_weights()
    evidence = Evidence(
        log_evidence=log_evidence - prior.log_mass,
        log_evidence_error=math.hypot(error, prior.mass_estimate[1]),
        ess=compute_ess(weights),
        tail_index=estimate_tail_index(weights),
        max_log_likelihood=float(pool.points.log_likelihoods.max()),
        is_searching=is_searching,
    )
    if evidence.ess >= _MIN_EXACT_ESS:
        return evidence, weights, 1
    min_ess = min(_MIN_EXACT_ESS, compute_ess(pool.points.compute_weights(0)) / 2)
    exponent = annealing.find_largest_exponent(
        lambda exponent: compute_ess(pool.points.compute_weights(exponent)) >= min_ess, 1e-100
    )
    return evidence, weights if exponent == 1 else pool.points.compute_weights(exponent), exponent
