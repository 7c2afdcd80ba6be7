"""Decides whether stored simulations are valid for other priors and other data."""

from collections.abc import Iterable

from abcboard_core.dataset import Dataset
from abcboard_core.errors import InputError
from abcboard_core.simulations.rounds import RoundMetadata, compute_design_digest
from abcboard_core.spec.priors import (
    FixedPrior,
    FreePrior,
    IntegerPrior,
    LogUniformPrior,
    MultivariateNormalPrior,
    Prior,
    UniformPrior,
)
from abcboard_core.store.content_digest import compute_values_digest

# A new prior may put at most _MAX_UNCOVERED_MASS beyond the stored prior's _TAIL_MASS quantiles.
# For two normal priors with one mean, that admits up to 1.44 times the sd. Beyond 1.41 times, the
# variance of the importance weights is infinite.
_TAIL_MASS, _MAX_UNCOVERED_MASS = 1e-4, 0.01


def validate_priors(stored: dict[str, Prior], priors: dict[str, Prior]) -> None:
    """Raise InputError unless draws under `stored` can be reweighted to `priors`."""
    if stored.keys() != priors.keys():
        raise InputError(
            f"its parameters are {', '.join(stored)}, but this run's are {', '.join(priors)}."
        )
    for name, prior in priors.items():
        if (old := stored[name]) == prior:
            continue
        if isinstance(old, FixedPrior) or isinstance(prior, FixedPrior):
            raise InputError(
                f"{name} is {_describe_prior(old)} there, but {_describe_prior(prior)} here."
            )
        _validate_coverage(name, old, prior)


def validate_data(rounds: Iterable[RoundMetadata], dataset: Dataset) -> None:
    """Raise InputError unless the model would have given the same outputs for `dataset`."""
    design_digest = compute_design_digest(dataset)
    data_digest = compute_values_digest(dataset.fitted)
    for metadata in rounds:
        if metadata.design_digest != design_digest:
            raise InputError(
                "its data has another design. The fitted columns must have the same names and "
                "lengths, and the design columns the same values."
            )
        if metadata.data_digest not in (None, data_digest):
            raise InputError(
                "its model may read fitted values from its argument `observed`, so its "
                "simulations hold for that data set alone. A model whose simulations serve other "
                "data reads only len(observed), shapes, and design columns by their names."
            )


def _describe_prior(prior: Prior) -> str:
    return f"fixed at {prior.value!r}" if isinstance(prior, FixedPrior) else "inferred"


def _validate_coverage(name: str, old: FreePrior, new: FreePrior) -> None:
    if any(
        isinstance(each, MultivariateNormalPrior)
        or (each.is_integer and not isinstance(each, IntegerPrior))
        for each in (old, new)
    ):
        raise InputError(
            f"a multivariate or discrete SciPy prior cannot change, but {name}'s does."
        )
    if old.is_integer != new.is_integer:
        raise InputError(f"{name} is an integer in one run and continuous in the other.")
    (old_low, old_high), (low, high) = old.bounds, new.bounds
    if low < old_low or high > old_high:
        raise InputError(
            f"the prior of {name} is wider here, [{low:g}, {high:g}], than there, "
            f"[{old_low:g}, {old_high:g}], so the stored simulations do not cover it."
        )
    if type(old) is type(new) and isinstance(new, UniformPrior | LogUniformPrior | IntegerPrior):
        return  # a truncation, whose density ratio is constant
    old_distribution, distribution = old.to_scipy(), new.to_scipy()
    lower, upper = old_distribution.ppf(_TAIL_MASS), old_distribution.isf(_TAIL_MASS)
    if (mass := distribution.cdf(lower) + distribution.sf(upper)) > _MAX_UNCOVERED_MASS:
        raise InputError(
            f"the prior of {name} is wider here or shifted: {mass:.1%} of it is outside "
            f"[{lower:.4g}, {upper:.4g}], which holds {1 - 2 * _TAIL_MASS:.2%} of the prior there, "
            "so the stored simulations do not cover it."
        )
