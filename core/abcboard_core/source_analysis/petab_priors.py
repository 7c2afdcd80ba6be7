"""Converts the parameter table of a PEtab problem to priors on the linear scale."""

import csv
import math
from pathlib import Path

from pydantic import ValidationError

from abcboard_core.errors import InputError
from abcboard_core.spec.joint_priors import MAX_PARAMETERS
from abcboard_core.spec.priors import (
    LogUniformPrior,
    Prior,
    ScipyPrior,
    TruncatedNormalPrior,
    UniformPrior,
)

_LOG_FACTORS = {"lin": None, "log": 1.0, "log10": math.log(10)}
"""By parameterScale, the factor from a value on that scale to the natural logarithm."""


def read_parameter_tables(paths: list[Path]) -> tuple[dict[str, Prior], list[str]]:
    """Return the priors of the estimated parameters, and the names of the others."""
    priors: dict[str, Prior] = {}
    fixed_names = []
    for path in paths:
        try:
            with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
                rows = list(csv.DictReader(file, delimiter="\t", restval=""))
        except csv.Error as error:
            raise InputError(f"{path.name} cannot be read as a table: {error}.") from None
        for raw_row in rows:
            row = {key.strip(): value.strip() for key, value in raw_row.items() if key}
            if not any(row.values()):
                continue
            try:
                name = row["parameterId"]
                if row["estimate"] in ("0", "0.0"):
                    fixed_names.append(name)
                elif row["estimate"] in ("1", "1.0"):
                    priors[name] = _convert_prior(row)
                else:
                    raise ValueError(f"estimate must be 0 or 1, but is {row['estimate']!r}")
            except KeyError as error:
                raise InputError(f"{path.name} has no tab-separated column {error}.") from None
            except (ValueError, OverflowError) as error:
                cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else error
                raise InputError(f"{path.name}, parameter {name}: {cause}.") from None
    if len(priors) > MAX_PARAMETERS:
        raise InputError(f"The problem estimates {len(priors)} parameters; the limit is 100.")
    return priors, fixed_names


def _parse_number(text: str, column: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{column} has {text!r}, which is not a number") from None


def _convert_prior(row: dict[str, str]) -> Prior:
    """The objective prior, truncated to the bounds. By default it is parameterScaleUniform."""
    if row["parameterScale"] not in _LOG_FACTORS:
        raise ValueError(f"the parameterScale {row['parameterScale']!r} is not supported")
    low, high = (_parse_number(row[column], column) for column in ("lowerBound", "upperBound"))
    prior_type = row.get("objectivePriorType") or "parameterScaleUniform"
    factor = (
        _LOG_FACTORS[row["parameterScale"]] if prior_type.startswith("parameterScale") else None
    )
    factor = 1.0 if prior_type in ("logNormal", "logLaplace") else factor
    family = prior_type.removeprefix("parameterScale").removeprefix("log").lower()
    if family not in ("uniform", "normal", "laplace") or prior_type == "logUniform":
        raise ValueError(f"the objectivePriorType {prior_type!r} is not supported")
    text = row.get("objectivePriorParameters", "")
    numbers = [_parse_number(each, "objectivePriorParameters") for each in text.split(";") if text]
    if len(numbers) != 2 and (numbers or family != "uniform"):
        raise ValueError(f"objectivePriorParameters must be two numbers, as in 0;1, not {text!r}")
    if family == "uniform":
        if numbers:
            first, second = (math.exp(factor * each) if factor else each for each in numbers)
            low, high = max(low, first), min(high, second)
        return (LogUniformPrior if factor else UniformPrior)(low=low, high=high)
    location, scale = numbers
    if scale <= 0:
        raise ValueError(f"the prior's scale must be positive, but is {scale:g}")
    lower, upper = (bound if math.isfinite(bound) else None for bound in (low, high))
    if factor is None and family == "normal":
        return TruncatedNormalPrior(mean=location, sd=scale, low=lower, high=upper)
    parameters: dict[str, float | list[float]]
    if factor is None:
        name, parameters = "laplace", {"loc": location, "scale": scale}
    elif family == "normal":
        name, parameters = "lognorm", {"s": factor * scale, "scale": math.exp(factor * location)}
    else:
        name = "loglaplace"
        parameters = {"c": 1 / (factor * scale), "scale": math.exp(factor * location)}
    return ScipyPrior(name=name, parameters=parameters, low=lower, high=upper)
