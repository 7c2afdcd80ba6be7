"""The priors of one model together, with the correlations of a multivariate normal."""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from abcboard_core.arrays import Floats
from abcboard_core.spec.base import SpecModel
from abcboard_core.spec.priors import MultivariateNormalPrior, Prior, select_free_priors

MAX_PARAMETERS = 100
ParameterName = Annotated[str, StringConstraints(min_length=1, max_length=100)]


class _NormalBlock(SpecModel):
    """A multivariate normal as one entry, whose key lists its parameters with commas."""

    kind: Literal["multivariate_normal"]
    mean: list[float] = Field(max_length=MAX_PARAMETERS)
    covariance: list[list[float]]

    @model_validator(mode="after")
    def _validate_covariance(self) -> Self:
        size = len(self.mean)
        if [len(row) for row in self.covariance] != [size] * size:
            raise ValueError(f"covariance must have {size} rows of {size} numbers, to match mean")
        matrix = np.array(self.covariance).reshape(size, size)
        if not np.allclose(matrix, matrix.T, rtol=1e-9, atol=0) or (matrix.diagonal() <= 0).any():
            raise ValueError("covariance must be symmetric, with a positive diagonal")
        return self

    def split_by_parameter(self, key: str) -> dict[str, Any]:
        names = [name.strip() for name in key.split(",")]
        if len(set(names)) != len(self.mean) or len(names) != len(self.mean):
            raise ValueError(
                f"mean has {len(self.mean)} values, so the key {key!r} must list as many different "
                'parameters, as in "a, b"'
            )
        sds = np.sqrt(np.diagonal(self.covariance))
        correlation = np.array(self.covariance) / sds / sds[:, None]
        return {
            name: {
                "kind": self.kind,
                "mean": self.mean[index],
                "sd": float(sds[index]),
                "correlations": dict(zip(names[:index], correlation[index].tolist(), strict=False)),
            }
            for index, name in enumerate(names)
        }


def _expand_blocks(priors: Any) -> Any:
    if not isinstance(priors, dict):
        return priors
    expanded: dict[Any, Any] = {}
    for key, prior in priors.items():
        entries = {key: prior}
        is_joint = isinstance(prior, dict) and prior.get("kind") == "multivariate_normal"
        if is_joint and ("covariance" in prior or isinstance(prior.get("mean"), list)):
            entries = _NormalBlock.model_validate(prior).split_by_parameter(str(key))
        if repeated_names := entries.keys() & expanded.keys():
            raise ValueError(f"{min(repeated_names)} has two priors")
        expanded |= entries
    return expanded


def compute_correlation_factor(priors: dict[str, Prior]) -> tuple[list[str], Floats]:
    """Return the sorted names of the jointly normal parameters, and a lower Cholesky factor.

    The factor (m, m) is that of their correlation matrix. Raises ValueError if that is invalid.
    """
    members = {
        name: prior
        for name, prior in sorted(priors.items())
        if isinstance(prior, MultivariateNormalPrior)
    }
    names = list(members)
    matrix = np.eye(len(names))
    for name, prior in members.items():
        for other, value in prior.correlations.items():
            if other not in members or other == name:
                raise ValueError(
                    f"{name} has a correlation with {other!r}, which is not another parameter "
                    "with a multivariate_normal prior"
                )
            if (reverse := members[other].correlations.get(name, value)) != value:
                raise ValueError(f"{name} and {other} have two correlations: {value} and {reverse}")
            row, column = names.index(name), names.index(other)
            matrix[row, column] = matrix[column, row] = value
    try:
        return names, np.linalg.cholesky(matrix).astype(float)
    except np.linalg.LinAlgError:
        raise ValueError(
            f"the covariance matrix of {', '.join(names)} is not positive definite"
        ) from None


def _validate_correlations(priors: dict[str, Prior]) -> dict[str, Prior]:
    compute_correlation_factor(priors)
    return priors


Priors = Annotated[
    dict[ParameterName, Prior],
    Field(max_length=MAX_PARAMETERS),
    BeforeValidator(_expand_blocks),
    AfterValidator(_validate_correlations),
]


def compute_log_prior(priors: dict[str, Prior], values: Floats) -> Floats:
    """Compute the (n,) log density at the free parameters' `values` (n, k), with no constraint."""
    names, factor = compute_correlation_factor(priors)
    log_density, scores = np.zeros(len(values)), np.empty((len(names), len(values)))
    for (name, prior), column in zip(select_free_priors(priors).items(), values.T, strict=True):
        distribution = prior.to_scipy()
        log_density += (distribution.logpmf if prior.is_integer else distribution.logpdf)(column)
        if isinstance(prior, MultivariateNormalPrior):
            scores[names.index(name)] = (column - prior.mean) / prior.sd
    if names:  # the density of the Gaussian copula
        log_density += (scores**2 - np.linalg.solve(factor, scores) ** 2).sum(axis=0) / 2
        log_density -= np.log(factor.diagonal()).sum()
    return log_density
