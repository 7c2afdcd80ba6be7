"""The region of the latent space on which sequential learning concentrates."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from abcboard_core.arrays import Bools, Floats
from abcboard_worker.proposals.mixture import GaussianMixture, fit_mixture
from abcboard_worker.proposals.tempering import fit_points

_WEIGHT_FACTOR, _MIN_WEIGHT = 1.5, 1e-6
_MIN_FULL_COUNT, _MIN_FULL_FRACTION = 50, 0.1  # of the simulations that get a weight of 1
_TAIL_FACTOR = 3


@dataclass(frozen=True)
class Focus:
    main: GaussianMixture
    """A little wider than the latest estimate of the posterior."""
    previous: GaussianMixture
    """The prior and one Gaussian for each estimate so far, with equal weights."""

    @classmethod
    def from_prior(cls, dimension: int) -> Self:
        prior = GaussianMixture.standard_normal(dimension)
        return cls(prior, prior)

    @property
    def update_count(self) -> int:
        return len(self.previous.weights) - 1

    @property
    def proposal(self) -> GaussianMixture:
        """The distribution to simulate from. Its broad components can recover a lost mode."""
        if not self.update_count:
            return self.main
        return GaussianMixture.combine(
            (0.8, self.main),
            (0.12, self.main.scale_covariances(_TAIL_FACTOR)),
            (0.05, self.previous),
            (0.03, GaussianMixture.standard_normal(self.main.means.shape[1])),
        )

    @property
    def broad_proposal(self) -> GaussianMixture:
        """A distribution that covers every region with simulations."""
        return GaussianMixture.combine((0.7, self.proposal), (0.3, self.previous))

    def update(self, points: Floats, inflation: float, rng: np.random.Generator) -> Self:
        """Move to `points` (n, k), with covariances multiplied by `inflation`."""
        count, weights = self.update_count + 1, np.full(len(points), 1 / len(points))
        fitted = fit_points(points, weights, rng)
        roots = np.sqrt(fitted.weights)  # so that a small mode gets enough simulations
        main = replace(fitted, weights=roots / roots.sum()).scale_covariances(inflation)
        single = fit_mixture(points, weights, len(points), 1, rng).scale_covariances(1.5)
        previous = GaussianMixture.combine(
            (count / (count + 1), self.previous), (1 / (count + 1), single)
        )
        return type(self)(main, previous)

    def compute_weights(self, latent: Floats, log_proposal: Floats, is_ok: Bools) -> Floats:
        """Compute training weights (n,) up to 1 for draws at `latent` (n, k).

        They depend on the parameters alone, so they do not bias a likelihood. Enough successful
        simulations, marked by `is_ok`, always have full weight.
        """
        tails = self.main.scale_covariances(_TAIL_FACTOR)
        region = GaussianMixture.combine((0.5, self.main), (0.5, tails))
        log_ratios = region.compute_log_density(latent) - log_proposal
        ordered = np.sort(log_ratios[is_ok])[::-1]
        full_count = max(_MIN_FULL_COUNT, int(_MIN_FULL_FRACTION * len(ordered)))
        threshold = min(-math.log(_WEIGHT_FACTOR), ordered[:full_count][-1])
        return np.asarray(np.maximum(np.exp(np.minimum(log_ratios - threshold, 0)), _MIN_WEIGHT))
