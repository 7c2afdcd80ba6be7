"""The simulations of one model under a noise model, as rounds of importance sampling.

Two sets of weights serve two purposes. Mixture weights divide by the sum of all proposals (Veach
and Guibas 1995). They are stable, and steer the next proposal, but they are biased, because later
proposals were fitted to earlier points. Exact weights divide by each point's own proposal, so that
every round is an unbiased estimate, and give the posterior and the evidence.
"""

import math
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
from scipy.special import logsumexp

from abcboard_core.arrays import Floats, Ints
from abcboard_core.weighted import resample_indices
from abcboard_worker.proposals.mixture import GaussianMixture
from abcboard_worker.proposals.weights import normalize_log_weights, thin_weights

_PILOT_SIZE = 1000


@dataclass(frozen=True)
class Round:
    proposal: GaussianMixture
    """It only steers. For a reused round it is an approximation."""
    log_mass: float
    """The log probability that the constraint allows a draw of `proposal`."""
    size: int
    """The number of draws, including those that failed."""
    log_sum: float
    log_square_sum: float
    """The sums of prior x likelihood / proposal, and of its squares, over all draws."""


@dataclass(frozen=True)
class RoundDraws:
    """A new round, with three fields of `Round` and three of `Points`."""

    proposal: GaussianMixture
    log_mass: float
    size: int
    latent: Floats
    log_likelihoods: Floats
    log_ratios: Floats


@dataclass(frozen=True)
class Points:
    """Simulations with a positive likelihood, as parallel arrays."""

    latent: Floats
    rounds: Ints
    log_likelihoods: Floats
    log_ratios: Floats
    """log(prior / the round's proposal)"""
    log_mixture: Floats
    """The log of the sum over rounds of size x proposal / prior."""
    log_multiplicities: Floats
    """The log of the number of simulations that a point stands for after thinning."""

    def __len__(self) -> int:
        return len(self.rounds)

    def compute_log_weights(self, exponent: float) -> Floats:
        """Compute unnormalized log mixture weights (n,) for prior x likelihood^exponent."""
        return exponent * self.log_likelihoods + self.log_multiplicities - self.log_mixture

    def compute_weights(self, exponent: float) -> Floats:
        return normalize_log_weights(self.compute_log_weights(exponent))

    def limit_size(self, max_count: int, exponent: float, rng: np.random.Generator) -> Self:
        if len(self) <= max_count:
            return self
        weights = self.compute_weights(exponent) + self.compute_weights(1)
        rows, new_weights = thin_weights(weights, max_count, rng)
        kept = type(self)(*(getattr(self, each.name)[rows] for each in fields(self)))
        log_factors = np.log(new_weights / weights[rows])
        return replace(kept, log_multiplicities=kept.log_multiplicities + log_factors)

    def append(self, other: Self) -> Self:
        names = [each.name for each in fields(self)]
        return type(self)(*(np.concatenate([getattr(self, n), getattr(other, n)]) for n in names))


def compute_log_prior(latent: Floats) -> Floats:
    return np.asarray(-((latent**2).sum(axis=1) + latent.shape[1] * math.log(2 * math.pi)) / 2)


def _compute_log_ratio(each: Round, latent: Floats) -> Floats:
    """Compute log(proposal / prior) (n,) of the round `each`."""
    log_density = each.proposal.approximate_log_density(latent) - each.log_mass
    return log_density - compute_log_prior(latent)


@dataclass(frozen=True)
class WeightedPool:
    rounds: list[Round]
    points: Points

    @classmethod
    def create_empty(cls, dimension: int) -> Self:
        empty = np.empty(0)
        return cls([], Points(np.empty((0, dimension)), np.empty(0, np.int64), *[empty] * 4))

    @property
    def simulation_count(self) -> int:
        return int(sum(each.size for each in self.rounds))

    def add_round(
        self,
        draws: RoundDraws,
        exponent: float,
        max_count: int,
        rng: np.random.Generator,
    ) -> Self:
        """Add a round, and thin the points to `max_count` without bias.

        Those that matter to the likelihood's `exponent`, or to the exact posterior, are kept.
        """
        log_weights = np.append(draws.log_ratios + draws.log_likelihoods, -np.inf)
        sums = float(logsumexp(log_weights)), float(logsumexp(2 * log_weights))
        new = Round(draws.proposal, draws.log_mass, draws.size, *sums)
        rounds, points = [*self.rounds, new], self.points
        if len(points):
            log_terms = math.log(draws.size) + _compute_log_ratio(new, points.latent)
            points = replace(points, log_mixture=np.logaddexp(points.log_mixture, log_terms))
        if count := len(draws.latent):
            indices, log_ratios = np.full(count, len(self.rounds)), draws.log_ratios
            added = Points(
                draws.latent,
                indices,
                draws.log_likelihoods,
                log_ratios,
                -log_ratios,
                np.zeros(count),
            )
            # The mixture of all rounds is costly, so a large round is first thinned by itself.
            added = added.limit_size(max_count // 4, exponent, rng)
            terms = [(each.size * math.exp(-each.log_mass), each.proposal) for each in rounds]
            log_mixture = GaussianMixture.combine(*terms).approximate_log_density(added.latent)
            log_mixture -= compute_log_prior(added.latent)
            points = points.append(replace(added, log_mixture=log_mixture))
        return type(self)(rounds, points.limit_size(max_count, exponent, rng))

    def compute_exact_weights(self) -> tuple[Floats, float, float]:
        """Return the normalized weights (n,), the log evidence and its standard error."""
        points, sizes = self.points, np.array([each.size for each in self.rounds])
        log_factors = self._compute_round_factors(sizes)
        log_sums, log_square_sums = np.array(
            [(each.log_sum, each.log_square_sum) for each in self.rounds]
        ).T
        log_evidence = float(logsumexp(log_factors + log_sums))
        shares = np.exp(log_factors + log_sums - log_evidence)
        squares = np.exp(2 * (log_factors - log_evidence) + log_square_sums)
        error = math.sqrt(max((squares - shares**2 / sizes).sum(), 0))
        log_weights = points.log_ratios + points.log_likelihoods + points.log_multiplicities
        return normalize_log_weights(log_weights + log_factors[points.rounds]), log_evidence, error

    def _compute_round_factors(self, sizes: Ints) -> Floats:
        """Return the log factor (rounds,) of each round's draws. With `sizes` they sum to 1.

        A round counts in proportion to its expected effective size. That is estimated from the
        points of all rounds, because a round's own points cannot show that it missed a region.
        """
        pilot = resample_indices(self.points.compute_weights(1), _PILOT_SIZE)
        rows, counts = np.unique(pilot, return_counts=True)
        log_terms = self.points.log_likelihoods[rows] + np.log(counts)
        latent = self.points.latent[rows]
        log_factors = -logsumexp(
            [log_terms - _compute_log_ratio(each, latent) for each in self.rounds], axis=1
        )
        return np.asarray(log_factors - logsumexp(log_factors, b=sizes))
