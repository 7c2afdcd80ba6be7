"""Derived quantities: functions of the parameters, such as R0, evaluated at each particle."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field, StringConstraints

from abcboard_core.analysis.expressions import (
    MAX_EXPRESSION_LENGTH,
    UnknownNameError,
    evaluate_expression,
)
from abcboard_core.analysis.population import Population
from abcboard_core.arrays import Arrays
from abcboard_core.errors import InputError, RunError
from abcboard_core.job import JobKind
from abcboard_core.limits import MAX_SOURCE_BYTES
from abcboard_core.spec.base import SpecModel
from abcboard_core.spec.joint_priors import MAX_PARAMETERS, ParameterName
from abcboard_core.spec.priors import FixedPrior
from abcboard_core.spec.run import ResolvedSpec
from abcboard_core.store.inputs import read_model_metadata
from abcboard_core.store.run_directory import RunDirectory

Expression = Annotated[str, StringConstraints(max_length=MAX_EXPRESSION_LENGTH)]
DerivedFunction = Callable[[dict[str, Any]], object]

DERIVED_FILE = "derived.json"


class AddedQuantities(SpecModel):
    """The quantities that were added to a run, besides those of its model's derived()."""

    expressions: dict[ParameterName, Expression] = Field({}, max_length=MAX_PARAMETERS)
    """By name, such as {"R0": "beta / gamma"}. Each may use the quantities before it."""
    source: str | None = Field(None, max_length=MAX_SOURCE_BYTES)
    """Python source that defines derived(params). A worker executes it."""
    function: str = Field("derived", max_length=200)
    """The function's name in `source`."""


class DerivedRequest(BaseModel):
    run: str
    model: int
    generations: list[int]
    added: AddedQuantities
    adjustment_job: str | None = None
    """The finished job whose adjusted particles replace those of the only generation."""
    quantiles_only: bool = False
    """Return each quantity's quantiles at `BAND_LEVELS` instead of its values."""


class DerivedResult(BaseModel):
    values: list[dict[str, list[float | None]]]
    """For each generation of the request. None stands for NaN or infinity."""
    true_values: dict[str, float]


DERIVED = JobKind("derived", DerivedRequest, DerivedResult, timeout_s=120)


def read_added_quantities(run_directory: RunDirectory) -> AddedQuantities:
    try:
        return AddedQuantities.model_validate_json((run_directory.path / DERIVED_FILE).read_bytes())
    except FileNotFoundError:
        return AddedQuantities()


def may_define_derived(run_directory: RunDirectory, model: int) -> bool:
    """Return False if the run's model certainly has no derived(), without executing it."""
    directory = run_directory.get_model_directory(model)
    if not directory.exists():
        return False
    metadata = read_model_metadata(directory)
    if "derived" in metadata.defines:
        return True
    # The metadata of version 0.1.0 does not list it, nor can any list a name from `import *`.
    paths = [directory / "code" / metadata.file] if metadata.complete else directory.rglob("*.py")
    return any(b"def derived(" in path.read_bytes() for path in paths if path.is_file())


def build_params(population: Population, spec: ResolvedSpec | None) -> dict[str, Any]:
    """Map each parameter, including the fixed ones, to its (n,) values."""
    priors = spec.model_priors[population.model] if spec else {}
    params: dict[str, Any] = {}
    for name, column in zip(population.names, population.values.T, strict=True):
        prior = population.priors.get(name)
        is_integer = prior and prior.is_integer and not np.any(column % 1)
        params[name] = column.astype(np.int64 if is_integer else float)
    fixed = {name: prior.value for name, prior in priors.items() if isinstance(prior, FixedPrior)}
    return params | {name: np.full(len(population.values), value) for name, value in fixed.items()}


def add_derived(
    population: Population,
    spec: ResolvedSpec | None,
    expressions: Mapping[str, str],
    functions: Sequence[DerivedFunction] = (),
) -> Population:
    """Return `population` with its derived quantities, and their true values where known.

    An invalid expression is skipped, since it may belong to another candidate.
    """
    derived = _evaluate_all(population, spec, expressions, functions)
    true_values = dict(population.true_values)
    if population.names and all(name in true_values for name in population.names):
        truth = replace(population, values=np.array([[true_values[n] for n in population.names]]))
        with suppress(RunError):  # The true values may be outside the function's domain.
            for name, (value,) in _evaluate_all(truth, spec, expressions, functions).items():
                true_values |= {name: float(value)} if np.isfinite(value) else {}
    return replace(population, derived=derived, true_values=true_values)


def _evaluate_all(
    population: Population,
    spec: ResolvedSpec | None,
    expressions: Mapping[str, str],
    functions: Sequence[DerivedFunction],
) -> Arrays:
    params, row_count = build_params(population, spec), len(population.values)
    derived: Arrays = {}
    for function in functions:
        with np.errstate(all="ignore"):  # It gets its own arrays, which it may overwrite.
            output = function(build_params(population, spec))
        derived |= _convert_output(output, params, row_count)
    for name, expression in expressions.items():
        with suppress(InputError):
            if name not in params:
                derived[name] = evaluate_expression(expression, params | derived, row_count)
    return derived


def _convert_output(output: Any, params: Mapping[str, Any], row_count: int) -> Arrays:
    if not (isinstance(output, Mapping) or hasattr(output, "columns")):
        raise RunError(
            f"derived() must return a dict of arrays by name, but returned {type(output).__name__}."
        )
    arrays = {}
    for name, value in output.items():
        if not isinstance(name, str) or not 0 < len(name) <= 100 or name in params:
            raise RunError(
                f"derived() returned the name {name!r:.120}. A name must be a string of 1 to 100 "
                "characters that is not a parameter's."
            )
        array = np.asarray(value)
        if array.dtype.kind not in "fiub" or array.shape != (row_count,):
            raise RunError(
                f"derived() must return {row_count:,} numbers for {name!r}, one for each particle, "
                f"but returned the type {array.dtype} and the shape {array.shape}."
            )
        arrays[name] = array.astype(float)
    if len(arrays) > MAX_PARAMETERS:
        raise RunError(f"derived() returned {len(arrays)} names; the limit is {MAX_PARAMETERS}.")
    return arrays


def validate_expressions(expressions: Mapping[str, str], names: Sequence[Sequence[str]]) -> None:
    """Raise InputError unless each expression is valid for one of the models.

    `names` has, for each model, its parameters and the results of its functions.
    """
    model_columns = [dict.fromkeys(model_names, 1.0) for model_names in names]
    for name, expression in expressions.items():
        errors = []
        for columns in model_columns:
            try:
                if name in columns:
                    raise InputError("the run already has a quantity of this name.")
                evaluate_expression(expression, columns, 1)
                columns[name] = 1.0
            except UnknownNameError as error:
                errors.append(error)
            except InputError as error:
                raise InputError(error.message, field=f"expressions.{name}") from None
        if errors and len(errors) == len(model_columns):
            raise InputError(errors[0].message, field=f"expressions.{name}")
