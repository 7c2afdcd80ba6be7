"""Expresses a stored round's draws in the latent space of another prior."""

import numpy as np
from scipy.special import ndtr, ndtri

from abcboard_core.arrays import Floats, Ints
from abcboard_core.simulations.rounds import RoundDraws
from abcboard_core.spec.priors import (
    FreePrior,
    IntegerPrior,
    Prior,
    select_free_priors,
)
from abcboard_worker.priors.joint import JointPrior

_MIN_TAIL_PROBABILITY = 1e-300


def convert_draws(
    draws: RoundDraws, stored_priors: dict[str, Prior], prior: JointPrior
) -> tuple[Ints, Floats, Floats]:
    """Select the `draws`, made under `stored_priors`, that are inside the support of `prior`.

    Return their rows (m,), their points in its latent space (m, k), and their log proposal
    densities in that space (m,).
    """
    stored = select_free_priors(stored_priors)
    normal_latent = np.empty_like(draws.latent)
    log_ratios = draws.log_ratios.copy()
    is_inside = np.ones(len(log_ratios), bool)
    for index, (name, new) in enumerate(prior.marginals.items()):
        column = list(stored).index(name)
        values, latent = draws.values[:, column], draws.latent[:, column]
        if stored[name] != new:
            latent, log_factors = _convert_coordinate(values, latent, stored[name], new)
            is_inside &= np.isfinite(log_factors)
            log_ratios += log_factors
        normal_latent[:, index] = latent
    rows = np.flatnonzero(is_inside)
    latent = prior.from_normal_latent(normal_latent[rows])
    return rows, latent, log_ratios[rows] + prior.compute_log_density(latent)


def _convert_coordinate(
    values: Floats, latent: Floats, old: FreePrior, new: FreePrior
) -> tuple[Floats, Floats]:
    """Return the normal quantiles of `values` under `new`, and log(old / new) at them."""
    low, high = new.bounds
    with np.errstate(all="ignore"):
        if isinstance(old, IntegerPrior):
            # An integer is an interval of its latent coordinate. The position within it is kept.
            old_count, count = old.high - old.low + 1, high - low + 1
            fractions = np.clip(ndtr(latent) * old_count - (values - old.low), 1e-6, 1 - 1e-6)
            lower_tails = (values - low + fractions) / count
            upper_tails = (high - values + 1 - fractions) / count
            is_inside = (low <= values) & (values <= high)
            log_factors = np.where(is_inside, np.log(count / old_count), np.inf)
        else:
            distribution = new.to_scipy()
            lower_tails, upper_tails = distribution.cdf(values), distribution.sf(values)
            log_factors = old.to_scipy().logpdf(values) - distribution.logpdf(values)
    tails = np.maximum(np.minimum(lower_tails, upper_tails), _MIN_TAIL_PROBABILITY)
    return np.where(lower_tails < upper_tails, 1, -1) * ndtri(tails), log_factors
