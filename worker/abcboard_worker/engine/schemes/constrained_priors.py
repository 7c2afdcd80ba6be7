"""Samples the constrained priors of a scheme, for the figures and findings of its run."""

import numpy as np

from abcboard_core.arrays import Arrays
from abcboard_core.prior_draws import DRAW_COUNT
from abcboard_worker.priors.joint import JointPrior


def sample_constrained_priors(priors: list[JointPrior]) -> dict[int, Arrays]:
    """Return draws by parameter name, for each model with a constraint and free parameters.

    Raises RunError if a constraint allows too little of its prior.
    """
    draws = {}
    for model, prior in enumerate(priors):
        if prior.log_mass < 0 and prior.dimension:
            values = prior.sample_parameters(DRAW_COUNT, np.random.default_rng(model))
            draws[model] = dict(zip(prior.names, values.T, strict=True))
    return draws
