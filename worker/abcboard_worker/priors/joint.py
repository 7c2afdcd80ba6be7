"""The joint prior, as a transform of independent normal or uniform latent coordinates."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from abcboard_core.arrays import Bools, Floats
from abcboard_core.spec import priors as prior_specs
from abcboard_core.spec.joint_priors import compute_correlation_factor
from abcboard_worker.numerics import LatentDistribution
from abcboard_worker.priors.rejection import (
    MIN_ALLOWED_FRACTION,
    LatentConstraint,
    RestrictedDistribution,
    estimate_log_mass,
    sample_allowed,
)

_HALF_WIDTH = np.sqrt(3)  # of a uniform distribution with variance 1


def _make_quantile_function(prior: prior_specs.FreePrior) -> Callable[[Floats], Floats] | None:
    """Return the quantile function of a uniform, log-uniform or integer `prior`, else None."""
    low, high = prior.bounds
    match prior:
        case prior_specs.UniformPrior():
            return lambda u: low + (high - low) * u
        case prior_specs.LogUniformPrior():
            return lambda u: np.exp(np.log(low) + (np.log(high) - np.log(low)) * u)
        case prior_specs.IntegerPrior():
            return lambda u: low + np.floor((high - low + 1) * u)
    return None


def _make_normal_transform(prior: prior_specs.FreePrior) -> Callable[[Floats], Floats]:
    """Return the monotone function that maps standard normal values to values of `prior`."""
    if isinstance(prior, prior_specs.BaseNormalPrior):
        return lambda z: prior.mean + prior.sd * z
    if isinstance(prior, prior_specs.LogNormalPrior):
        return lambda z: np.exp(prior.mu + prior.sigma * z)
    if (quantile_function := _make_quantile_function(prior)) is not None:
        return lambda z: quantile_function(ndtr(z))
    distribution = prior.to_scipy()
    # Many of SciPy's distributions compute isf(q) as ppf(1 - q), which is infinite further out.
    max_z = 8 if isinstance(prior, prior_specs.ScipyPrior) else 37

    def compute_inverse_cdf(z: Floats) -> Floats:
        values, is_upper, tail_probabilities = (
            np.empty_like(z),
            z > 0,
            ndtr(-np.minimum(np.abs(z), max_z)),
        )
        values[is_upper] = distribution.isf(tail_probabilities[is_upper])
        values[~is_upper] = distribution.ppf(tail_probabilities[~is_upper])
        return values

    return compute_inverse_cdf


class JointPrior:
    """Each free parameter is a monotone function of a latent coordinate with variance 1.

    Proposals and weights are computed on latent points, so units do not matter, and an integer
    parameter, a step function of its coordinate, needs no kernel of its own. The coordinates
    are standard normal; with `flat`, those of uniform, log-uniform and integer priors are uniform.
    The coordinates of a multivariate normal are mixed first, by its Cholesky factor.
    """

    constraint: LatentConstraint | None = None
    """Restricts the support. It must be set before any method is called."""

    def __init__(self, priors: dict[str, prior_specs.Prior], flat: bool = False) -> None:
        free_priors = prior_specs.select_free_priors(priors)
        self.marginals, self.names = free_priors, list(free_priors)
        bounds = np.array([prior.bounds for prior in free_priors.values()], float).reshape(-1, 2).T
        has_closed_bounds = [prior.is_integer for prior in free_priors.values()]
        correlated_names, self._correlation_factor = compute_correlation_factor(priors)
        self._correlated_columns = [self.names.index(name) for name in correlated_names]
        # Exclude the bounds of continuous priors: an extreme latent value would round to a bound,
        # where many models divide by zero.
        self._bounds = np.where(has_closed_bounds, bounds, np.nextafter(bounds, bounds[::-1]))
        quantile_functions = [
            _make_quantile_function(prior) if flat else None for prior in free_priors.values()
        ]
        self._is_uniform = np.array(
            [quantile_function is not None for quantile_function in quantile_functions], dtype=bool
        )
        self._transforms = [
            quantile_function or _make_normal_transform(prior)
            for quantile_function, prior in zip(
                quantile_functions, free_priors.values(), strict=True
            )
        ]

    @property
    def dimension(self) -> int:
        return len(self.names)

    def sample_parameters(self, n: int, rng: np.random.Generator) -> Floats:
        """Sample (n, k) parameter values."""
        return self.to_parameters(self.sample_latent(n, rng))

    def sample_latent(self, n: int, rng: np.random.Generator) -> Floats:
        def sample(size: int) -> Floats:
            return rng.standard_normal((size, self.dimension))

        normal = sample_allowed(sample, self.constraint, n) if self.constraint else sample(n)
        return self.from_normal_latent(normal)

    @cached_property
    def mass_estimate(self) -> tuple[float, float]:
        """The log of the probability that the constraint allows, and its standard error."""
        if self.constraint is None:
            return 0, 0
        rng = np.random.default_rng(0)
        return estimate_log_mass(
            lambda n: rng.standard_normal((n, self.dimension)),
            self.constraint,
            max_error=0.002,
            min_fraction=MIN_ALLOWED_FRACTION,
        )

    @property
    def log_mass(self) -> float:
        return self.mass_estimate[0]

    def restrict(
        self, proposal: LatentDistribution, rng: np.random.Generator
    ) -> LatentDistribution:
        """Condition `proposal`, which is in normal latent space, on the constraint."""
        if self.constraint is None:
            return proposal
        return RestrictedDistribution(proposal, self.constraint, rng)

    def from_normal_latent(self, normal_latent: Floats) -> Floats:
        """Map (n, k) standard normal coordinates to the latent points with the same quantiles."""
        latent = normal_latent.copy()
        latent[:, self._is_uniform] = _HALF_WIDTH * (2 * ndtr(latent[:, self._is_uniform]) - 1)
        return latent

    def to_normal_latent(self, latent: Floats) -> Floats:
        """Invert `from_normal_latent`."""
        normal_latent = latent.copy()
        quantiles = (latent[:, self._is_uniform] / _HALF_WIDTH + 1) / 2
        normal_latent[:, self._is_uniform] = ndtri(np.clip(quantiles, 1e-16, 1 - 1e-16))
        return normal_latent

    def is_in_support(self, latent: Floats) -> Bools:
        is_inside: Bools = (np.abs(latent[:, self._is_uniform]) <= _HALF_WIDTH).all(axis=1)
        if self.constraint and is_inside.any():
            is_inside[is_inside] = self.constraint(self.to_normal_latent(latent[is_inside]))
        return is_inside

    def compute_log_density(self, latent: Floats) -> Floats:
        """Compute the (n,) log density at `latent` (n, k), which must be in the support.

        Under a constraint, subtract `log_mass` to normalize it.
        """
        normal = latent[:, ~self._is_uniform]
        log_normalizer = normal.shape[1] * np.log(2 * np.pi) / 2
        log_normalizer += self._is_uniform.sum() * np.log(2 * _HALF_WIDTH)
        log_density: Floats = -(normal**2).sum(axis=1) / 2 - log_normalizer
        return log_density

    def to_parameters(self, latent: Floats) -> Floats:
        """Transform `latent` (n, k) to parameter values (n, k)."""
        inputs = np.where(self._is_uniform, (latent / _HALF_WIDTH + 1) / 2, latent)
        if columns := self._correlated_columns:
            # Unlike a BLAS product, this gives each row the same bits in any batch.
            inputs[:, columns] = np.einsum(
                "nj,ij->ni", latent[:, columns], self._correlation_factor
            )
        values = np.empty_like(latent)
        for index, transform in enumerate(self._transforms):
            values[:, index] = transform(inputs[:, index])
        return np.clip(values, self._bounds[0], self._bounds[1])
