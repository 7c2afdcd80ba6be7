"""Adapts a simulator's signature to (params, rng)."""

import inspect
from collections.abc import Callable
from typing import Any

import pandas as pd
import pyabc

from abcboard_core.dataset import Dataset
from abcboard_core.errors import RunError
from abcboard_worker.models.observed_usage import may_read_fitted_values

ModelFunction = Callable[[dict[str, Any], Any], Any]

_ROLES = ("params", "rng", "observed")


def adapt_signature(
    function: Callable[..., Any], name: str, dataset: Dataset
) -> tuple[ModelFunction, bool, bool]:
    """Return the adapted function, and whether it takes `rng` and may read the fitted values.

    `rng` and `observed` are passed by their names; other arguments take the free roles in order.
    """
    arguments = inspect.signature(function).parameters.values()
    named = [each for each in arguments if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    roles = {each.name: each.name for each in named if each.name in _ROLES[1:]}
    free_roles = [role for role in _ROLES if role not in roles]
    for argument in named:
        is_required = argument.default is argument.empty
        if argument.name not in roles and (is_required or "params" in free_roles):
            if not free_roles:
                raise RunError(
                    f"{name}() requires the argument {argument.name!r}, but a simulator is given "
                    "only params, rng and observed. Give it a default value."
                )
            roles[argument.name] = free_roles.pop(0)

    positional_roles: list[str] = []
    keyword_roles = {}
    for index, argument in enumerate(named):
        if argument.name not in roles:
            continue
        if argument.kind != argument.KEYWORD_ONLY and index == len(positional_roles):
            positional_roles.append(roles[argument.name])
        else:
            keyword_roles[argument.name] = roles[argument.name]
    if "params" in free_roles:  # it takes *args
        takes_rng = name != "model" and "rng" in free_roles
        positional_roles += ["params", "rng"] if takes_rng else ["params"]

    if not keyword_roles and positional_roles == ["params", "rng"]:
        return function, True, False
    if not keyword_roles and positional_roles == ["params"]:
        return (lambda params, rng: function(_build_parameter(params))), False, False
    observed = None if "observed" in free_roles else _to_observed_argument(dataset)
    convert = _build_parameter if "rng" in free_roles else dict

    def call(params: dict[str, Any], rng: Any) -> Any:
        values = {"params": convert(params), "rng": rng, "observed": observed}
        keywords = {keyword: values[role] for keyword, role in keyword_roles.items()}
        return function(*[values[role] for role in positional_roles], **keywords)

    reads_fitted_values = any(
        role == "observed" and may_read_fitted_values(function, argument_name, dataset.design)
        for argument_name, role in roles.items()
    )
    return call, "rng" in (*positional_roles, *keyword_roles.values()), reads_fitted_values


def _build_parameter(params: dict[str, Any]) -> pyabc.Parameter:
    """Skip the constructor, which is slow because it flattens nested dicts."""
    parameter = pyabc.Parameter.__new__(pyabc.Parameter)
    parameter.update(params)
    return parameter


def _to_observed_argument(dataset: Dataset) -> Any:
    """Copy the data as a data frame, or as a dict of arrays where it is no table."""
    arrays = dataset.arrays
    shapes = {array.shape for array in arrays.values()}
    if len(shapes) == 1 and len(shapes.pop()) == 1:
        return pd.DataFrame(arrays)
    return {name: array.copy() for name, array in arrays.items()}
