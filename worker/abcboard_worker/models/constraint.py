"""Calls a model's constraint(params), which restricts the support of its prior."""

from typing import Any

import numpy as np

from abcboard_core.arrays import Bools, Floats
from abcboard_core.errors import RunError
from abcboard_core.spec.priors import FixedPrior, Prior, select_free_priors
from abcboard_worker.models.code import ModelCode


def build_batch_params(priors: dict[str, Prior], values: Floats) -> dict[str, Any]:
    """Map each name to its (B,) values, given those (B, k) of the free parameters."""
    columns = zip(select_free_priors(priors).items(), values.T, strict=True)
    params = {
        name: column.astype(np.int64 if prior.is_integer else float)
        for (name, prior), column in columns
    }
    fixed = {name: prior for name, prior in priors.items() if isinstance(prior, FixedPrior)}
    return params | {name: np.full(len(values), prior.value) for name, prior in fixed.items()}


def has_constraint(code: ModelCode) -> bool:
    return callable(code.get_attribute("constraint"))


def evaluate_constraint(code: ModelCode, priors: dict[str, Prior], values: Floats) -> Bools:
    """Return the (B,) mask of the rows of `values` (B, k) that constraint() allows."""
    code.activate()
    action = "The model's constraint(), which gets an array for each parameter,"
    with np.errstate(all="ignore"):
        result = code.call_function(
            action, code.get_attribute("constraint"), build_batch_params(priors, values)
        )
    mask = np.asarray(result)
    if mask.dtype != bool or mask.shape != (len(values),):
        raise RunError(
            f"The model's constraint() must return {len(values):,} booleans, one for each set of "
            f"values, but returned the type {mask.dtype} and the shape {mask.shape}. Combine "
            "comparisons with & and |."
        )
    return mask
