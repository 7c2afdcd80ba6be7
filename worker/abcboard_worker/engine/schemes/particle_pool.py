"""The closest simulations of all rounds, with their importance weights.

A particle from round r weighs (k_r / n_r) * prior / q_r, where the round made n_r draws from q_r
and k_r of them are in the population. Each round is thus a separate importance sample, and is never
weighted by a later proposal, which was fitted to it.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from abcboard_core.arrays import Floats, Ints
from abcboard_worker.engine.messages import ParticleBatch
from abcboard_worker.proposals.weights import normalize_log_weights

_MAX_ROUND_WEIGHT_RATIO = 2


@dataclass(frozen=True)
class ParticlePool:
    particles: ParticleBatch
    rounds: Ints
    log_ratios: Floats
    """log(prior / q_r)"""
    tie_breakers: Floats
    """Uniform random numbers that order equal distances."""

    def merge(self, other: Self) -> Self:
        return type(self)(
            ParticleBatch.concatenate([self.particles, other.particles]),
            np.concatenate([self.rounds, other.rounds]),
            np.concatenate([self.log_ratios, other.log_ratios]),
            np.concatenate([self.tie_breakers, other.tie_breakers]),
        )

    def select_closest(self, count: int) -> Self:
        """Keep the `count` smallest distances, in the ascending order that other methods need."""
        rows = np.lexsort((self.tie_breakers, self.particles.distances))[:count]
        return type(self)(
            self.particles[rows], self.rounds[rows], self.log_ratios[rows], self.tie_breakers[rows]
        )

    def get_threshold(self, count: int) -> float:
        """Return the distance of the `count`-th closest particle; infinity if there are fewer."""
        distances = self.particles.distances
        return float(distances[count - 1]) if len(distances) >= count else np.inf

    def compute_weights(self, count: int, round_sizes: Ints) -> Floats:
        """Compute the normalized weights of the `count` closest particles."""
        rounds = self.rounds[:count]
        counts = np.bincount(rounds, minlength=len(round_sizes))
        log_weights = np.log((counts / round_sizes)[rounds]) + self.log_ratios[:count]
        # Cap each round's median weight at _MAX_ROUND_WEIGHT_RATIO times the population's median,
        # which bounds the variance from rounds with few particles in the population.
        median_indices = counts.cumsum() - counts // 2 - 1
        medians = log_weights[np.lexsort((log_weights, rounds))[median_indices]]
        excess = np.maximum(medians - np.median(log_weights) - math.log(_MAX_ROUND_WEIGHT_RATIO), 0)
        return normalize_log_weights(log_weights - excess[rounds])
